import { z } from 'zod';
import type { Sensitive } from '../core/sensitive.ts';
import { credentialSchema } from '../policy/credential-schema.ts';
import { duration, section, word } from '../policy/fields.ts';
import type { Credential } from '../policy/network.ts';
import type { Surroundings } from './config-files.ts';
import { type HttpTool, httpToolSchema } from './http-tool.ts';
import { receiverKeys, receiverUrl } from './receiver.ts';

interface Shared {
  name: string;
  timeoutMs: number;
  /** With a `value`, it names no stored secret. */
  credential?: Credential & { secret: string; value?: Sensitive };
}

export interface McpServerSettings extends Shared {
  mcp: Sensitive;
  /** What becomes of the tools in the first list that it ever gives. */
  firstSight: 'pin' | 'hold';
}

export interface HttpServerSettings extends Shared {
  http: Record<string, HttpTool>;
}

export type ToolServer = McpServerSettings | HttpServerSettings;
export type ToolsSettings = ToolServer[];

const MAX_SERVERS = 100;
const SOURCE_ERROR = 'expected one of secret, file and env, as in { secret: tickets, as: bearer }';
const STDIO_ERROR =
  "a stdio server would run beside this server's keys, so none is started. Run it under another account or in a " +
  'container, behind a bridge to streamable HTTP, and give its URL as "mcp". One that needs no credential can run ' +
  "inside the agent's own sandbox";

const credential = ({ env, file }: Surroundings) =>
  section({
    secret: z.unknown().optional(),
    file: file.optional(),
    env: z.string({ error: 'expected the name of a variable' }).optional(),
    as: word(['bearer', 'basic', 'header'], 'expected bearer, basic or header').optional(),
    user: z.unknown().optional(),
    header: z.unknown().optional(),
    prefix: z.unknown().optional(),
  }).transform(({ file: text, env: variable, ...rest }, context): Shared['credential'] => {
    const refuse = (message: string, path: PropertyKey[] = []): undefined =>
      void context.addIssue({ code: 'custom', path, message });
    if ([rest.secret, text, variable].filter((source) => source !== undefined).length !== 1)
      return refuse(SOURCE_ERROR);
    const { data, error } = credentialSchema.safeParse({ secret: 'none', ...rest });
    for (const { message, path } of error?.issues ?? []) refuse(message, path);
    const placement = data as Credential & { secret: string };
    if (rest.secret !== undefined) return placement;
    const sensitive = (text ?? env[variable as string] ?? '').trim();
    if (/^[ -~]{8,8192}$/.test(sensitive)) return { ...placement, value: { sensitive } };
    const source = variable === undefined ? 'the file' : 'that variable';
    return refuse(`expected ${source} to hold one line of 8 to 8192 characters of ASCII`);
  });

const server = (surroundings: Surroundings) =>
  section({
    mcp: receiverKeys.url.optional(),
    http: z
      .record(z.string().regex(/^[a-zA-Z][\w-]{0,63}$/), httpToolSchema, {
        error: 'expected a mapping from names, of letters, digits, "-" and "_", to tools',
      })
      .optional(),
    credential: credential(surroundings).optional(),
    plainHttp: receiverKeys.plainHttp,
    timeout: duration(1000, 3_600_000).optional(),
    firstSight: word(['pin', 'hold']).optional(),
  }).transform(({ mcp, http, credential, plainHttp, timeout, firstSight }, context) => {
    const refuse = (message: string, ...path: string[]): void => context.addIssue({ code: 'custom', path, message });
    const checked = (url: string, ...path: string[]): Sensitive => {
      const addIssue = ({ message }: { message: string }): void => refuse(message, ...path);
      return receiverUrl({ url, plainHttp }, { addIssue } as unknown as z.RefinementCtx);
    };
    const shared = { timeoutMs: timeout ?? 60_000, ...(credential && { credential }) };
    if (!mcp === !http) refuse('expected either "mcp", with the URL of an MCP server, or "http", with tools');
    if (mcp) {
      if (/^[^/]*\/\/[^/?]*@/.test(mcp)) refuse('expected a URL with no login, which goes under "credential"', 'mcp');
      return { ...shared, mcp: checked(mcp, 'mcp'), firstSight: firstSight ?? 'pin' };
    }
    if (firstSight) refuse('only an MCP server has tools to pin; remove this key', 'firstSight');
    for (const [name, { origin }] of Object.entries(http ?? {})) checked(origin, 'http', name, 'url');
    return { ...shared, http: http ?? {} };
  });

const withoutStdio = z.unknown().refine((input) => !Object.hasOwn(Object(input), 'command'), {
  error: STDIO_ERROR,
  path: ['command'],
});

export const toolsSection = (surroundings: Surroundings): z.ZodType<ToolsSettings> =>
  z
    .preprocess(
      (input) => input ?? {},
      z.record(z.string().regex(/^[a-z][a-z\d-]{0,23}$/), withoutStdio.pipe(server(surroundings)), {
        error: 'expected a mapping from names, of up to 24 small letters, digits and "-", to servers',
      }),
    )
    .transform((servers) => Object.entries(servers).map(([name, settings]) => ({ name, ...settings })))
    .refine(({ length }) => length <= MAX_SERVERS, { error: `expected at most ${MAX_SERVERS} servers` });
