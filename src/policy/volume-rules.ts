import { z } from 'zod';
import { section, word } from './fields.ts';
import type { Decision, Policy } from './policy.ts';
import { matchesWildcard } from './wildcard.ts';
import { quoted } from './wording.ts';

const MAX_RULES = 1000;
const NAME_ERROR = 'expected a name of 1 to 128 letters, digits, "-" and "_"';
const PATTERN_ERROR = 'expected the name of a volume, in which "*" stands for any text, such as "cache-*"';

export interface VolumeRule {
  /** Whether it is about the host's directories. No pattern covers both them and a project's own volumes. */
  host: boolean;
  pattern: string;
  writable: boolean;
}

export type VolumeRules = VolumeRule[];
export type VolumeAction = { type: 'mount'; name: string; host: boolean; writable: boolean };

/** What the built-in `default` and `open` grant. */
export const OWN_VOLUMES: VolumeRules = [{ host: false, pattern: '*', writable: true }];

export const volumeName = z.string({ error: NAME_ERROR }).regex(/^[\w-]{1,128}$/, { error: NAME_ERROR });

export const volumeAccess = z.preprocess(
  (input) => (typeof input === 'string' ? input.replace(/^readonly$/i, 'read-only') : input),
  word(['read-only', 'writable']).optional(),
);

const pattern = z.string({ error: PATTERN_ERROR }).regex(/^[\w*-]{1,128}$/, { error: PATTERN_ERROR });

const rule = section({ allow: pattern.optional(), host: pattern.optional(), access: volumeAccess }).transform(
  ({ allow, host, access }, context): VolumeRule => {
    const [only, other] = [allow, host].filter((text) => text !== undefined);
    if (only && !other) return { host: host !== undefined, pattern: only, writable: access === 'writable' };
    const message = 'expected either "allow", for volumes of the project, or "host", for directories of the host';
    context.addIssue({ code: 'custom', message });
    return z.NEVER;
  },
);

export const volumesSchema = z.preprocess(
  (input) => input ?? [],
  z
    .array(rule, { error: 'expected a list, such as [{ allow: "cache-*", access: writable }]' })
    .max(MAX_RULES, { error: `expected at most ${MAX_RULES} rules` }),
);

/** Rules only grant, so their order never matters. */
export function decideVolume(policy: Policy, { name, host, writable }: VolumeAction): Decision {
  const subject = `${host ? 'the host directory' : 'the volume'} ${quoted(name)}`;
  const covers = (rule: VolumeRule): boolean => rule.host === host && matchesWildcard(rule.pattern, name);
  const index = policy.volumes.findIndex((rule) => covers(rule) && (rule.writable || !writable));
  if (index >= 0) {
    const reason = `It may ${writable ? 'write to' : 'read'} ${subject}`;
    return { verdict: 'allow', policy: policy.name, rule: `volumes[${index}]`, reason };
  }
  const line = `- { ${host ? 'host' : 'allow'}: ${quoted(name)}${writable ? ', access: writable' : ''} }`;
  const why = policy.volumes.some(covers) ? `allows ${subject} only read-only` : `does not allow ${subject}`;
  const reason = `Policy "${policy.name}" ${why}. To permit it, add under volumes:  ${line}`;
  return { verdict: 'deny', policy: policy.name, rule: 'volumes', reason };
}
