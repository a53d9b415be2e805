import type { Tool, ToolAnnotations } from '@modelcontextprotocol/server';
import { z } from 'zod';

/** Hosts commonly give up on a call after a minute. */
const DEFAULT_TIMEOUT_SECONDS = 50;

const withoutNul = z.string().refine((text) => !text.includes('\0'), { error: 'must not hold a NUL character' });
const path = withoutNul.min(1).max(4096).describe('A path in the sandbox: absolute, or from its working directory');
const timeout_seconds = z.number().positive().max(3600).default(DEFAULT_TIMEOUT_SECONDS);
const snapshotName = z.string().trim().min(1).max(100);

const LOOKS = { readOnlyHint: true, openWorldHint: false };
const ADDS = { readOnlyHint: false, destructiveHint: false, openWorldHint: false };
const CHANGES = { readOnlyHint: false, destructiveHint: true, openWorldHint: false };
const RUNS = { ...CHANGES, openWorldHint: true };

interface Definition {
  title: string;
  description: string;
  annotations: ToolAnnotations;
  input: z.ZodObject;
}

/** No argument names a sandbox, a template or a policy, and any that is not listed here is refused. */
export const TOOLS = {
  run_code: {
    title: 'Run code',
    description:
      'Run code in the sandbox, as in a notebook: variables, imports and functions last from call to call. Gives what it prints, the value of its last expression, and any figures as images. Use it to calculate and to work on data. At the timeout the code is interrupted, and the variables are kept.',
    annotations: RUNS,
    input: z.strictObject({
      code: z.string(),
      language: z
        .string()
        .default('python')
        .describe('python, javascript, typescript or bash. Each keeps a state of its own'),
      timeout_seconds,
    }),
  },
  run_command: {
    title: 'Run a command',
    description:
      'Run a Bash command in the sandbox, and give its output and exit code. Each call has a new shell and no input, so files last, but not "cd" or variables. At the timeout the command and all that it started are killed. Set background for a server or a long job.',
    annotations: RUNS,
    input: z.strictObject({
      command: withoutNul.min(1).refine((text) => Buffer.byteLength(text) <= 100_000, {
        error: 'a command may take 100,000 bytes; put longer text in a file with write_file',
      }),
      cwd: path.optional().describe('The directory to start in'),
      timeout_seconds,
      background: z
        .boolean()
        .default(false)
        .describe('Leave it running with no timeout, and give its pid and the file that gets its output'),
    }),
  },
  read_file: {
    title: 'Read a file',
    description:
      'Read a file in the sandbox. Text comes a part at a time, with the offset of the next part. A PNG, JPEG, GIF or WebP file comes as an image.',
    annotations: LOOKS,
    input: z.strictObject({
      path,
      offset: z.int().default(0).describe('The byte to start at. A negative one counts from the end, as for a log'),
    }),
  },
  write_file: {
    title: 'Write a file',
    description: 'Create or replace a file in the sandbox, and any directories that lead to it.',
    annotations: { ...CHANGES, idempotentHint: true },
    input: z.strictObject({
      path,
      content: z.string(),
      encoding: z.enum(['utf8', 'base64']).default('utf8').describe('base64 is for binary files'),
    }),
  },
  edit_file: {
    title: 'Edit a file',
    description:
      'Replace a piece of text in a file in the sandbox. old_text must match exactly, spaces included, and in just one place unless replace_all is set.',
    annotations: CHANGES,
    input: z.strictObject({
      path,
      old_text: z.string().min(1),
      new_text: z.string(),
      replace_all: z.boolean().default(false),
    }),
  },
  list_files: {
    title: 'List files',
    description: 'List a directory in the sandbox, with the sizes of its files. Directories end in a slash.',
    annotations: LOOKS,
    input: z.strictObject({
      path: path.default('.'),
      depth: z.int().min(1).max(10).default(1).describe('How many levels to go down'),
    }),
  },
  preview: {
    title: 'Link to a port',
    description:
      'Make a link with which the user can open a web server of the sandbox in their own browser. Start the server first, with run_command in the background. The link works once, so give it to the user and do not open it. In a sandbox with a desktop, port 6080 shows that.',
    annotations: ADDS,
    input: z.strictObject({
      port: z.int().min(1).max(65_535),
      path: z.string().max(2000).optional().describe('The page to open, such as /docs'),
    }),
  },
  screenshot: {
    title: 'Take a screenshot',
    description:
      "Take a picture of a page in the sandbox's own browser, or of the sandbox's desktop. It works only if the sandbox has one of them. Scripts can drive that browser over CDP at localhost:9222, and xdotool drives the desktop, which the first screenshot starts.",
    annotations: { ...ADDS, openWorldHint: true },
    input: z.strictObject({
      url: withoutNul
        .max(8192)
        .optional()
        .describe('A page to open first, such as http://localhost:3000. Without it: the current page, or the desktop'),
      full_page: z.boolean().default(false).describe('Include what is below the window'),
    }),
  },
  snapshot: {
    title: 'Take a snapshot',
    description:
      'Save the state of the sandbox under a name, for restore to go back to. Take one before a risky step. It replaces any earlier snapshot of that name, and lasts as long as this session.',
    annotations: ADDS,
    input: z.strictObject({ name: snapshotName }),
  },
  restore: {
    title: 'Restore a snapshot',
    description: 'Put the sandbox back to a snapshot that was taken in this session. All changes since then are lost.',
    annotations: { ...CHANGES, idempotentHint: true },
    input: z.strictObject({ name: snapshotName }),
  },
} satisfies Record<string, Definition>;

export type ToolName = keyof typeof TOOLS;
export type Arguments<N extends ToolName> = z.infer<(typeof TOOLS)[N]['input']>;

export const isToolName = (name: string): name is ToolName => Object.hasOwn(TOOLS, name);

export function listTools(): Tool[] {
  return Object.entries(TOOLS).map(([name, { input, ...described }]) => {
    // Some hosts know only an older draft, and refuse a schema that names this one.
    const { $schema: _, ...inputSchema } = z.toJSONSchema(input, { io: 'input' });
    return { name, ...described, inputSchema: inputSchema as Tool['inputSchema'] };
  });
}
