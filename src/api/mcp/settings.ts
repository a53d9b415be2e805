import { z } from 'zod';
import { parseInput } from '../../core/parse.ts';
import { parseBytes, parseDurationMs } from '../../core/units.ts';
import { type CreateRequest, sizeFields } from '../../sandboxes/create-request.ts';
import { sandboxFields } from '../admin/sandbox-routes.ts';

const MAX_LINGER_MS = 24 * 3_600_000;

const settingsSchema = z.strictObject({
  template: sandboxFields.template,
  policy: sandboxFields.policy,
  allow: z
    .string()
    .transform((list) => list.split(',').map((entry) => entry.trim()))
    .pipe(sandboxFields.network.unwrap().shape.allowOut.unwrap())
    .optional(),
  cpus: z.coerce.number().pipe(sizeFields.cpus.unwrap()).optional(),
  memory: z
    .string()
    .transform(parseBytes)
    .pipe(z.number({ error: 'expected a size with its unit, such as 512MiB' }))
    .pipe(sizeFields.memoryBytes.unwrap())
    .optional(),
  session: z.string().max(200).optional(),
  linger: z
    .string()
    .transform(parseDurationMs)
    .pipe(z.number({ error: 'expected a duration, such as 10m' }).max(MAX_LINGER_MS, { error: 'it may be up to 24h' }))
    .optional(),
});

/** What whoever set up the host has fixed. */
export interface Settings {
  sandbox: Pick<CreateRequest, 'template' | 'policy' | 'network' | 'cpus' | 'memoryBytes' | 'env'>;
  /** How long the sandbox outlasts the host's last open request. */
  lingerMs: number | undefined;
  /** All hosts that give this URL with this key share the session. */
  isNamed: boolean;
}

/** Both are written as queries. The variables come in a header, since URLs are logged. */
export function parseSettings(query: URLSearchParams, variables: string): Settings {
  const given = Object.fromEntries([...query.keys()].map((name) => [name, query.getAll(name).join(',')]));
  const { template, policy, allow, cpus, memory, linger, session } = parseInput(
    settingsSchema,
    given,
    "The URL's query",
  );
  const env = parseInput(sandboxFields.env, Object.fromEntries(new URLSearchParams(variables)), 'Stockade-Env');
  return {
    sandbox: { template, policy, network: allow && { allowOut: allow }, cpus, memoryBytes: memory, env },
    lingerMs: linger,
    isNamed: session !== undefined,
  };
}
