import { GUEST_BUNDLE } from '../core/host-paths.ts';
import { MiB } from '../core/units.ts';

/**
 * A kernel runs the cells of one context. The agent starts it as the template's default user, in a session of its own,
 * with no input. What it or its children write to stdout and stderr is the cell's output: the agent drains both before
 * it passes on an event, so a kernel flushes them and then sends. Descriptor 3 is a socket with one line of JSON for
 * each message, both ways. A kernel keeps it from its children, and exits when it closes.
 *
 * SIGINT, to the whole process group, interrupts a cell. Between cells a kernel ignores it.
 */
export const KERNEL_FD = 3;

/** Of one line. The server drops a longer one, and says so. */
export const MAX_EVENT_BYTES = 16 * MiB;

/** They may be sent before `ready`, and at any time. A kernel takes them in order, between cells. */
export type KernelRequest =
  /** Imports what cells are likely to. Only for a kernel that is started ahead of its claim. */
  | { type: 'warm' }
  /** What has changed since the launch, for good. `null` removes a variable. */
  | { type: 'setup'; env: Record<string, string | null>; cwd?: string }
  /** The sandbox is a copy, so its generators of random numbers take new seeds from the system. */
  | { type: 'reseed' }
  /** Answers `waiting`, in the midst of a cell. */
  | { type: 'resume' }
  /** `count` starts at 1. `env` holds for this cell, and what it hid comes back after. */
  | { type: 'execute'; code: string; count: number; env: Record<string, string> };

/** One value in all its forms, by E2B's names. `png`, `jpeg` and `pdf` are in base64. */
export interface Formats
  extends Partial<
    Record<'text' | 'html' | 'markdown' | 'svg' | 'png' | 'jpeg' | 'pdf' | 'latex' | 'javascript', string>
  > {
  json?: unknown;
  /** A data frame's values, by column. */
  data?: Record<string, unknown>;
  chart?: Record<string, unknown>;
  /** By media type. */
  extra?: Record<string, unknown>;
}

/** `type` is the first key. The JSON is strict, with no NaN. */
export type KernelEvent =
  /** Once after the launch, and once more for each `warm`. */
  | { type: 'ready' }
  /** From here to `done`, SIGINT ends the cell with an `error`. */
  | { type: 'started' }
  /** For text that must arrive in one piece, or that was never on a descriptor. */
  | { type: 'stdout' | 'stderr'; text: string }
  /** `main` is for the value of the last expression, and not for what is displayed. */
  | { type: 'result'; main: boolean; formats: Formats }
  | { type: 'error'; name: string; value: string; traceback: string }
  /** It writes nothing until `resume`, since that could overtake the event before this one. */
  | { type: 'waiting' }
  | { type: 'done' };

/** Without the flag, Node aborts once a timer's callback has been stopped by force. */
const NODE_KERNEL = ['--no-force-async-hooks-checks', `${GUEST_BUNDLE}/kernel-node.cjs`];

/** Stands in for `node` in an image that has none. */
export const BUNDLED_NODE = [
  ...[`${GUEST_BUNDLE}/lib/ld.so`, '--library-path', `${GUEST_BUNDLE}/lib`],
  ...[`${GUEST_BUNDLE}/bin/node`, '--openssl-config=/dev/null'],
];

/** The command line of each language's kernel. Its program is looked for on the sandbox's PATH. */
export const LAUNCHES: Record<string, string[]> = {
  python: ['python3', `${GUEST_BUNDLE}/kernel_python.py`],
  javascript: ['node', ...NODE_KERNEL, 'javascript'],
  typescript: ['node', ...NODE_KERNEL, 'typescript'],
  bash: [...BUNDLED_NODE, '--v8-pool-size=1', ...NODE_KERNEL, 'bash'],
};

/** For any other language. The agent finds the kernelspec, by its name or its `language`, and gives its directory. */
export const jupyterLaunch = (directory: string): string[] => [
  'python3',
  `${GUEST_BUNDLE}/kernel_jupyter.py`,
  directory,
];
