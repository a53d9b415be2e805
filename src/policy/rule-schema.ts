import { z } from 'zod';
import { formatEndpoint, parseEndpoint } from '../core/hostname.ts';
import { credentialSchema } from './credential-schema.ts';
import {
  formatDestination,
  PORTS_PROBLEM,
  type Problem,
  parseDestination,
  parseGrant,
  parsePreset,
  parseSpan,
} from './destination.ts';
import { section } from './fields.ts';
import type { PresetName, Rule } from './network.ts';
import { readPattern } from './path-readings.ts';
import { spaceOf } from './reserved.ts';
import { SEALED } from './ruling.ts';
import { METHOD } from './wording.ts';

const MAX_RULES = 50_000;
const MAX_ITEMS = 10_000;
const VERDICTS = ['allow', 'ask', 'deny'] as const;

/** Text, or a number that YAML made of it, read by one of our parsers. */
function parsed<T>(parse: (text: string) => T | Problem | undefined, expected: string) {
  return z.unknown().transform((input, context): T => {
    const value = typeof input === 'string' || typeof input === 'number' ? parse(String(input)) : undefined;
    const problem = value && typeof value === 'object' && 'problem' in value ? value.problem : undefined;
    if (value !== undefined && !problem) return value as T;
    context.addIssue({ code: 'custom', message: problem ?? expected });
    return z.NEVER;
  });
}

/** A key with nothing under it is an empty list. */
function list<T extends z.ZodType>(item: T, example: string, max = MAX_ITEMS) {
  return z.preprocess(
    (input) => input ?? [],
    z
      .array(item, { error: `expected a list, such as ${example}` })
      .max(max, { error: `expected at most ${max} items` }),
  );
}

/** Read as "any", an empty list would grant everything, and read as "none" it would make a rule dead. */
function filledList<T extends z.ZodType>(item: T, example: string) {
  return list(item, example)
    .refine(({ length }) => length > 0, {
      error: `an empty list matches nothing; fill it, as in ${example}, or remove the key`,
    })
    .optional();
}

const A_HOST = 'expected a host, such as api.example.com or "*.example.com"';
const grant = parsed((text) => parsePreset(text) ?? parseGrant(text), A_HOST);
const endpoint = parsed((text) => parseEndpoint(text), 'expected a host and a port, such as 10.0.0.7:8443');

const method = parsed((text) => {
  const name = text.toUpperCase();
  if (name === 'CONNECT') return { problem: 'CONNECT never passes; allow the host that it would lead to' };
  return METHOD.test(name) ? name : undefined;
}, 'expected a method, such as GET, or WEBSOCKET; for all methods, remove the key');

const path = parsed((text) => {
  const readings = readPattern(text);
  return 'problem' in readings ? { problem: `this path can never match: it ${readings.problem}` } : text;
}, 'expected a path, such as "/repos/acme/**"');

const ruleSchema = section({
  allow: grant.optional(),
  ask: grant.optional(),
  deny: parsed((text) => parsePreset(text) ?? parseDestination(text), A_HOST).optional(),
  ports: filledList(parsed(parseSpan, PORTS_PROBLEM), '[443, 8000-8100]'),
  methods: filledList(method, '[GET, HEAD]'),
  paths: filledList(path, '["/repos/acme/**"]'),
  credential: credentialSchema.optional(),
  via: endpoint.optional(),
}).transform((written, context): Omit<Rule, 'label'> | { preset: PresetName } => {
  const refuse = (key: string | undefined, message: string): never => {
    context.addIssue({ code: 'custom', path: key ? [key] : [], message });
    return z.NEVER;
  };
  // A misspelt key has been reported, and would only be reported again as a missing one.
  if (context.issues.length > 0) return z.NEVER;
  const { allow, ask, deny, ...terms } = written;
  const [verdict, second] = VERDICTS.filter((key) => written[key]);
  const target = allow ?? ask ?? deny;
  if (!verdict || !target || second) return refuse(second, 'expected just one of allow, ask and deny in a rule');
  if ('preset' in target) {
    if (verdict !== 'allow') return refuse(verdict, 'a preset can only be allowed');
    const [extra] = Object.keys(terms);
    return extra ? refuse(extra, 'a preset takes no other keys') : target;
  }
  if (target.ports && terms.ports) return refuse('ports', 'the host has a port already; give ports in one place');
  if (verdict === 'deny') {
    const extra = (['credential', 'via'] as const).find((key) => terms[key]);
    if (extra) return refuse(extra, 'a deny sends nothing; remove this key');
  } else if (spaceOf(target.host) === 'sealed' && !terms.via) return refuse(verdict, `${target.host} ${SEALED}`);
  const isEverywhere = target.host === '*' || (target.host.includes('/') && spaceOf(target.host) === 'public');
  if (terms.credential && isEverywhere) {
    return refuse('credential', 'this would send the credential to strangers; name the hosts that it is for');
  }
  return { verdict, ...target, ...terms };
});

export const networkSchema = list(ruleSchema, '[{ allow: api.example.com }]', MAX_RULES);

export const ceilingSchema = list(
  parsed((text) => {
    const entry = parsePreset(text) ?? parseGrant(text);
    if (!('host' in entry)) return entry;
    if (spaceOf(entry.host) === 'public') return formatDestination(entry);
    return { problem: 'a caller can never open a private or reserved address; allow it under network' };
  }, A_HOST),
  '["*.example.org", preset:npm]',
);

export const proxiesSchema = list(
  endpoint.transform((proxy) => formatEndpoint(proxy)),
  '["proxy.example.com:1080"]',
);
