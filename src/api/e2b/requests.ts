import { z } from 'zod';
import { StockadeError } from '../../core/errors.ts';
import { NO_NETWORK } from '../../policy/policy.ts';
import { type CreateRequest, environment, metadata } from '../../sandboxes/create-request.ts';

export const POLICY_METADATA_KEY = 'stockade.policy';

/** Whole seconds, up to ten years. The policy has the last word. */
export const seconds = z.int().min(0).max(315_360_000);

const addressRange = z.union([z.ipv4(), z.ipv6(), z.cidrv4(), z.cidrv6()], { error: 'expected an address or a range' });

export const newSandbox = z.looseObject({
  templateID: z.string().min(1).max(256),
  timeout: seconds.nullish(),
  metadata: metadata.nullish(),
  envVars: environment.nullish(),
  // A token is always required, whatever this says.
  secure: z.boolean().nullish(),
  // Older SDKs always send true, so it opens nothing.
  allow_internet_access: z.boolean().nullish(),
  autoPauseMemory: z.boolean().nullish(),
  network: z.looseObject({ denyOut: z.array(addressRange).max(1000).nullish() }).nullish(),
});

const NO_PAUSE = 'this version of Stockade cannot pause a sandbox';
const NO_PREVIEWS = 'this version of Stockade serves no previews';

const REASONS = new Map([
  ['autoPause', NO_PAUSE],
  ['autoResume', NO_PAUSE],
  ['volumeMounts', 'this version of Stockade has no volumes'],
  ['mcp', 'this version of Stockade has no MCP gateway'],
  ['iam', 'this version of Stockade has no identity tokens'],
  ['network.allowOut', NO_NETWORK],
  ['network.rules', NO_NETWORK],
  ['network.egressProxy', NO_NETWORK],
  ['network.allowPublicTraffic', NO_PREVIEWS],
  ['network.maskRequestHost', NO_PREVIEWS],
  ['network.httpsPorts', NO_PREVIEWS],
]);

function asksNothing(value: unknown, depth = 0): boolean {
  if (value === null || value === false || value === '') return true;
  if (Array.isArray(value)) return value.length === 0;
  return typeof value === 'object' && depth < 2 && Object.values(value).every((inner) => asksNothing(inner, depth + 1));
}

export function refuseField(
  field: string,
  why = REASONS.get(field) ?? 'this version of Stockade does not know it',
): never {
  throw new StockadeError('unsupported', `"${field.slice(0, 100)}" is not supported: ${why}`, {
    hint: 'Leave it out.',
  });
}

/** A field that asks for something that is not built is refused, and never ignored. */
export function refuseExtras(fields: Record<string, unknown>, prefix = ''): void {
  for (const [name, value] of Object.entries(fields)) {
    // Here a key is itself the request, whatever is under it.
    const named = ['mcp', 'rules'].includes(name) && Object.keys(value ?? {}).length > 0;
    if (named || !asksNothing(value)) refuseField(prefix + name);
  }
}

export function toCreateRequest(body: z.infer<typeof newSandbox>, defaultTimeoutMs: number): CreateRequest {
  const {
    templateID,
    timeout,
    metadata,
    envVars,
    secure: _,
    allow_internet_access,
    autoPauseMemory,
    network,
    ...extras
  } = body;
  const { denyOut, ...networkExtras } = network ?? {};
  refuseExtras(extras);
  refuseExtras(networkExtras, 'network.');
  if (autoPauseMemory === false) refuseField('autoPauseMemory', NO_PAUSE);
  for (const key of Object.keys(metadata ?? {})) {
    if (/^stockade\./i.test(key) && key !== POLICY_METADATA_KEY)
      refuseField(`metadata.${key}`, `Stockade's only key is "${POLICY_METADATA_KEY}"`);
  }
  return {
    template: templateID,
    policy: metadata?.[POLICY_METADATA_KEY],
    timeoutMs: timeout == null ? undefined : timeout * 1000,
    defaultTimeoutMs,
    env: envVars ?? {},
    metadata: metadata ?? {},
    network: {
      allowInternetAccess: allow_internet_access ?? undefined,
      denyOut: denyOut ?? undefined,
      allowPublicTraffic: networkExtras.allowPublicTraffic === false ? false : undefined,
    },
  };
}
