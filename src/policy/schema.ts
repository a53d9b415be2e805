import { z } from 'zod';
import { TIERS } from '../core/tiers.ts';
import { GiB, MiB } from '../core/units.ts';
import { agentPolicy } from './agent-policy.ts';
import { conflictsAmong } from './conflicts.ts';
import { duration, section, size, wholeNumber, word } from './fields.ts';
import { mergeClients } from './guest-needs.ts';
import { imagesSchema } from './image-rules.ts';
import { modelsSchema } from './model-rules.ts';
import type { PresetName, Presets, Rule } from './network.ts';
import { DEFAULT_POLICY, NO_GRANTS, openPolicy, type Policy, strictPolicy } from './policy.ts';
import { ceilingSchema, networkSchema, proxiesSchema } from './rule-schema.ts';
import { storageSchema } from './storage-rules.ts';
import { toolsSchema } from './tool-rules.ts';
import { volumesSchema } from './volume-rules.ts';

export { duration, name, notAvailable, section, size, wholeNumber } from './fields.ts';

const CPUS_ERROR = 'expected a number of processors from 0.1 to 1024';
export const cpus = z.number({ error: CPUS_ERROR }).min(0.1, { error: CPUS_ERROR }).max(1024, { error: CPUS_ERROR });
export const MIN_MEMORY_BYTES = 48 * MiB;

const period = duration(1000, 3650 * 86_400_000).optional();

export const policySchema = section({
  tier: word([...TIERS], 'expected container, gvisor or microvm').optional(),
  limits: section({
    cpus: cpus.optional(),
    memory: size(MIN_MEMORY_BYTES, 8192 * GiB).optional(),
    disk: size(16 * MiB, 8192 * GiB).optional(),
    processes: wholeNumber(16, 1_000_000).optional(),
    lifetime: period,
  }),
  filesystem: section({
    root: z
      .preprocess(
        (input) => (typeof input === 'string' ? input.replace(/^readonly$/i, 'read-only') : input),
        word(['writable', 'read-only']),
      )
      .optional(),
    sudo: z.boolean({ error: 'expected true or false' }).optional(),
  }),
  idle: period,
  retention: section({ paused: period, snapshots: period, logs: period, history: period, coldAfter: period }),
  images: imagesSchema.optional(),
  volumes: volumesSchema.optional(),
  previews: word(['none', 'token', 'public'], 'expected none, token or public').optional(),
  deploy: word(['allow', 'ask', 'deny'], 'expected allow, ask or deny').optional(),
  unmatched: word(['deny', 'ask']).optional(),
  callerMayAllow: ceilingSchema.optional(),
  egressProxies: proxiesSchema.optional(),
  network: networkSchema.optional(),
  models: modelsSchema.optional(),
  tools: toolsSchema.optional(),
  storage: storageSchema.optional(),
});

type Declared = z.output<typeof policySchema>;
type Refuse = (path: PropertyKey[], message: string) => void;

/** The built-in policies and the file's own. The paths given to `refuse` start under `policies`. */
export function resolvePolicies(declared: Record<string, Declared>, presets: Presets, refuse: Refuse): Policy[] {
  const resolve = (key: string, policy: Declared, base: Policy): Policy =>
    resolvePolicy(key, policy, base, presets, (path, message) => refuse([key, ...path], message));
  const builtIn = { ...DEFAULT_POLICY, callerPresets: presets };
  const base = declared.default ? resolve('default', declared.default, builtIn) : builtIn;
  const resolved = [base, strictPolicy(base), openPolicy(base, presets)];
  if (!declared.build) resolved.push(buildPolicy(base, presets));
  if (!declared.agent) resolved.push(agentPolicy(base, grantsOf(presets)));
  for (const [key, policy] of Object.entries(declared)) {
    if (key === 'default') continue;
    if (/^(strict|open)$/i.test(key)) refuse([key], 'this policy is built in; choose another name');
    else if (/^(default|build|agent)$/i.test(key) && key !== key.toLowerCase())
      refuse([key], `expected "${key.toLowerCase()}" in small letters, or another name`);
    else resolved.push(resolve(key, policy, { ...base, ...NO_GRANTS }));
  }
  return resolved;
}

function grantsOf(presets: Presets): Pick<Policy, 'network' | 'clients'> {
  const all = Object.entries(presets);
  return {
    network: all.flatMap(([name, { rules }]) => rules.map((rule) => ({ ...rule, label: `preset:${name}` }))),
    clients: mergeClients(all.map(([, { clients }]) => clients)),
  };
}

/** Root, and the package registries. Its caller may add what it could add to `base`, whose denials therefore stay. */
function buildPolicy(base: Policy, presets: Presets): Policy {
  const { network, clients } = grantsOf(presets);
  return {
    ...base,
    ...NO_GRANTS,
    name: 'build',
    filesystem: { root: 'writable', sudo: true },
    previews: 'none',
    network: [...base.network.filter(({ verdict }) => verdict === 'deny'), ...network],
    clients,
    callerMayAllow: base.callerMayAllow,
  };
}

/** What a policy leaves out is as in `base`. */
function resolvePolicy(name: string, declared: Declared, base: Policy, presets: Presets, refuse: Refuse): Policy {
  const { tier, limits, filesystem, previews, unmatched, egressProxies, idle, retention, images, volumes } = declared;
  return {
    ...base,
    name,
    tier: tier ?? base.tier,
    limits: {
      cpus: limits.cpus ?? base.limits.cpus,
      memoryBytes: limits.memory ?? base.limits.memoryBytes,
      diskBytes: limits.disk ?? base.limits.diskBytes,
      processes: limits.processes ?? base.limits.processes,
      lifetimeMs: limits.lifetime ?? base.limits.lifetimeMs,
    },
    filesystem: { root: filesystem.root ?? base.filesystem.root, sudo: filesystem.sudo ?? base.filesystem.sudo },
    ...(idle && { idleMs: idle }),
    retention: {
      ...base.retention,
      ...Object.fromEntries(Object.entries(retention).map(([key, ms]) => [`${key}Ms`, ms])),
    },
    ...(images === undefined ? {} : { images }),
    ...(volumes === undefined ? {} : { volumes }),
    models: declared.models,
    tools: declared.tools,
    storage: declared.storage,
    ...(previews && { previews, callerMayPublish: false }),
    deploy: declared.deploy ?? base.deploy,
    ...(unmatched && { unmatched }),
    ...(egressProxies && { egressProxies }),
    ...resolveNetwork(declared, presets, refuse),
  };
}

function resolveNetwork({ network, callerMayAllow }: Declared, presets: Presets, refuse: Refuse): Partial<Policy> {
  const pick = (key: string, entries: (string | object | { preset: PresetName })[]): Presets => {
    const picked: Presets = {};
    for (const [index, entry] of entries.entries()) {
      if (typeof entry === 'string' || !('preset' in entry)) continue;
      if (presets[entry.preset]) picked[entry.preset] = presets[entry.preset];
      else refuse([key, index], `this host's settings cannot be used for preset:${entry.preset}`);
    }
    return picked;
  };
  const places = new Map<Rule, number>();
  for (const [index, entry] of (network ?? []).entries()) {
    if (!('preset' in entry)) places.set({ ...entry, label: `network[${index}]` }, index);
  }
  for (const { rule, key, message } of conflictsAmong([...places.keys()])) {
    refuse(['network', places.get(rule) as number, key], message);
  }
  const used = grantsOf(pick('network', network ?? []));
  return {
    ...(network && { network: [...places.keys(), ...used.network], clients: used.clients }),
    ...(callerMayAllow && {
      callerMayAllow: callerMayAllow.filter((entry) => typeof entry === 'string'),
      callerPresets: pick('callerMayAllow', callerMayAllow),
    }),
  };
}
