import type { Tier } from '../core/tiers.ts';
import { GiB } from '../core/units.ts';
import type { ImageRules } from './image-rules.ts';
import type { ModelRules } from './model-rules.ts';
import type { ClientSettings, NetworkTerms, Presets, Rule } from './network.ts';
import type { StorageRules } from './storage-rules.ts';
import type { ToolRules } from './tool-rules.ts';
import { OWN_VOLUMES, type VolumeRules } from './volume-rules.ts';

export interface Limits {
  cpus: number;
  memoryBytes: number;
  diskBytes: number;
  /** Threads count too, as the kernel has it. */
  processes: number;
  lifetimeMs: number;
}

/** What a policy opens. */
export interface Grants {
  network: Rule[];
  /** The settings of the presets in `network`. */
  clients: ClientSettings;
  unmatched: 'deny' | 'ask';
  previews: 'none' | 'token' | 'public';
  /** Whether a caller may make `token` previews public. */
  callerMayPublish: boolean;
  deploy: Decision['verdict'];
  /** The ceiling for a caller's `allowOut`, in the same forms. */
  callerMayAllow: string[];
  callerPresets: Presets;
  /** What a caller's `egressProxy` may be, as `host:port`. */
  egressProxies: string[];
  volumes: VolumeRules;
  models?: ModelRules;
  tools?: ToolRules;
  storage?: StorageRules;
}

/** How long things are kept. Unset: for good. */
export interface Retention {
  pausedMs?: number;
  snapshotsMs?: number;
  logsMs?: number;
  /** Of a session's history and objects, from its last use. */
  historyMs?: number;
  /** How long a snapshot stays on this machine, unused, before it goes to cold storage. */
  coldAfterMs?: number;
}

/** A policy with nothing left to default. A sandbox stores the one that it was made under. */
export interface Policy extends Grants {
  name: string;
  tier: Tier;
  limits: Limits;
  filesystem: { root: 'writable' | 'read-only'; sudo: boolean };
  /** A sandbox that does nothing for this long is paused until the next call. */
  idleMs?: number;
  retention: Retention;
  images?: ImageRules;
}

export interface Decision extends NetworkTerms {
  verdict: 'allow' | 'ask' | 'deny';
  policy: string;
  /** The key of the policy that settled it. */
  rule: string;
  reason: string;
}

export const NO_GRANTS: Grants = {
  network: [],
  clients: { env: {}, files: {} },
  unmatched: 'deny',
  previews: 'token',
  callerMayPublish: false,
  deploy: 'deny',
  callerMayAllow: [],
  callerPresets: {},
  egressProxies: [],
  volumes: [],
  models: undefined,
  tools: undefined,
  storage: undefined,
};

export const DEFAULT_POLICY: Policy = {
  ...NO_GRANTS,
  callerMayAllow: ['*:*'],
  callerMayPublish: true,
  deploy: 'allow',
  volumes: OWN_VOLUMES,
  retention: {},
  name: 'default',
  tier: 'container',
  limits: { cpus: 2, memoryBytes: 2 * GiB, diskBytes: 10 * GiB, processes: 1024, lifetimeMs: 24 * 3_600_000 },
  filesystem: { root: 'writable', sudo: true },
};

export function strictPolicy(base: Policy): Policy {
  return { ...base, ...NO_GRANTS, name: 'strict', previews: 'none', filesystem: { root: 'read-only', sudo: false } };
}

export function openPolicy(base: Policy, callerPresets: Presets): Policy {
  const network: Rule[] = [{ verdict: 'allow', label: 'network[0]', host: '*', ports: [[1, 65_535]] }];
  return {
    ...base,
    ...NO_GRANTS,
    name: 'open',
    previews: 'public',
    deploy: 'allow',
    network,
    callerPresets,
    volumes: OWN_VOLUMES,
  };
}

export function secretsNamedBy({ network }: Policy): string[] {
  return [
    ...new Set(network.flatMap(({ credential }) => (credential && 'secret' in credential ? credential.secret : []))),
  ];
}

export function grantsBroker({ models, tools, storage }: Policy): boolean {
  return (models ?? tools ?? storage) !== undefined;
}
