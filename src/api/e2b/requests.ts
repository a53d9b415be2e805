import { z } from 'zod';
import { StockadeError } from '../../core/errors.ts';
import { CAPTURE } from '../../core/host-paths.ts';
import type { CallerNetwork } from '../../policy/network.ts';
import {
  type CreateRequest,
  environment,
  MEMORY_KEYS,
  metadata,
  wantedMounts,
} from '../../sandboxes/create-request.ts';
import { destinations } from '../../sandboxes/network-request.ts';

export const POLICY_METADATA_KEY = 'stockade.policy';
const OWN_KEYS: string[] = [POLICY_METADATA_KEY, ...Object.values(MEMORY_KEYS)];

/** Whole seconds, up to ten years. The policy has the last word. */
export const seconds = z.int().min(0).max(315_360_000);

/** E2B's clients send null for what is unset. */
const optional = <T>(schema: z.ZodType<T>) => schema.nullish().transform((value) => value ?? undefined);
const atMost = (count: number, what: string) =>
  [
    (record: object): boolean => Object.keys(record).length <= count,
    { error: `expected at most ${count} ${what}` },
  ] as const;

/** No error here quotes a value, which may be a credential. */
const headers = z
  .record(
    z.string().max(64),
    z
      .string()
      .max(2048)
      .regex(/^[\t -~\u0080-\uffff]*$/, { error: 'expected no line break or other control character' }),
  )
  .refine(...atMost(20, 'headers'));
const rule = z.strictObject({ transform: optional(z.strictObject({ headers: optional(headers) })) });
const login = optional(
  z.string().refine((text) => Buffer.byteLength(text) <= 255, { error: 'expected at most 255 bytes' }),
);

const egress = {
  allowOut: optional(destinations),
  denyOut: optional(destinations),
  rules: optional(z.record(z.string().max(256), z.array(rule).max(1)).refine(...atMost(100, 'hosts'))),
  egressProxy: optional(z.strictObject({ address: z.string().max(300), username: login, password: login })),
};

export const networkUpdate = z
  .strictObject({ ...egress, allow_internet_access: optional(z.boolean()) })
  .transform(
    ({ allow_internet_access, ...rest }): CallerNetwork => ({ ...rest, allowInternetAccess: allow_internet_access }),
  );

const network = z.strictObject({
  ...egress,
  allowPublicTraffic: optional(z.boolean()),
  maskRequestHost: optional(
    z.string().regex(/^[\w.:${}[\]-]{0,300}$/, { error: 'expected a host, such as localhost:3000' }),
  ),
  httpsPorts: optional(
    z
      .array(
        z
          .int()
          .min(1)
          .max(65_535)
          .refine((port) => port !== CAPTURE.port, { error: 'this port is reserved' }),
      )
      .max(100),
  ),
});

const token = z.strictObject({ audience: z.string().min(1).max(1000), tokenType: z.literal('JWT-SVID') });
const iam = z.strictObject({ tokens: optional(z.record(z.string().max(128), token).refine(...atMost(5, 'tokens'))) });

export const newSandbox = z.looseObject({
  templateID: z.string().min(1).max(256),
  timeout: seconds.nullish(),
  metadata: metadata.nullish(),
  envVars: environment.nullish(),
  // A token is always required, whatever this says.
  secure: z.boolean().nullish(),
  // Older SDKs always send true, so it opens nothing.
  allow_internet_access: z.boolean().nullish(),
  autoPause: z.boolean().nullish(),
  autoPauseMemory: z.boolean().nullish(),
  autoResume: z.strictObject({ enabled: z.boolean().nullish() }).nullish(),
  volumeMounts: wantedMounts.nullish(),
  network: network.nullish(),
  iam: iam.nullish(),
});

const REASONS = new Map([['mcp', 'this version of Stockade has no MCP gateway']]);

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
export function refuseExtras(fields: Record<string, unknown>): void {
  for (const [name, value] of Object.entries(fields)) {
    // Here a key is itself the request, whatever is under it.
    const named = name === 'mcp' && Object.keys(value ?? {}).length > 0;
    if (named || !asksNothing(value)) refuseField(name);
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
    autoPause,
    autoPauseMemory,
    autoResume,
    volumeMounts,
    network,
    iam,
    ...extras
  } = body;
  refuseExtras(extras);
  if (autoPauseMemory === false && (!autoPause || autoResume?.enabled)) {
    throw new StockadeError(
      'invalid_argument',
      'autoPauseMemory: false needs autoPause, and cannot go with autoResume',
    );
  }
  const onTimeout = !autoPause ? 'kill' : autoPauseMemory === false ? 'pause-files' : 'pause';
  for (const key of Object.keys(metadata ?? {})) {
    if (/^stockade\./i.test(key) && !OWN_KEYS.includes(key))
      refuseField(`metadata.${key}`, `Stockade's keys are ${OWN_KEYS.join(', ')}`);
  }
  return {
    template: templateID,
    policy: metadata?.[POLICY_METADATA_KEY],
    timeoutMs: timeout == null ? undefined : timeout * 1000,
    defaultTimeoutMs,
    env: envVars ?? {},
    metadata: metadata ?? {},
    network: { ...network, allowInternetAccess: allow_internet_access ?? undefined },
    volumes: volumeMounts ?? undefined,
    lifecycle: { onTimeout, autoResume: autoResume?.enabled ?? false },
    tokens: iam?.tokens,
  };
}
