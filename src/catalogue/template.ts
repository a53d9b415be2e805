import type { Image, VolumeMount } from '../core/image.ts';
import type { Tier } from '../core/tiers.ts';
import type { CallerNetwork } from '../policy/network.ts';
import type { Policy } from '../policy/policy.ts';
import type { Holder } from '../secrets/secrets.ts';

/** All that a sandbox starts from. */
export interface Environment {
  image: Image;
  env: Record<string, string>;
  user?: string;
  workdir?: string;
  /** These three are as in a Dockerfile. */
  entrypoint?: string[];
  cmd?: string[];
  shell?: string[];
  /** Both have run before a sandbox is handed over: at its boot, or before its memory was stored. */
  startCommand?: string;
  readyCommand?: string;
  /** Wishes, which are cut to the policy's limits. */
  cpus?: number;
  memoryBytes?: number;
  /** The pulled images that it holds, each with its digest. */
  origins: string[];
}

export function withLayer(environment: Environment, layer: string): Environment {
  return { ...environment, image: { ...environment.image, layers: [...environment.image.layers, layer] } };
}

export interface NamedMount extends VolumeMount {
  name: string;
  /** Where a host directory's name led when it was mounted. No reply shows it. */
  hostPath?: string;
}

/** Processes as they were at one moment, and what they ran under. It is good only with the files of that moment. */
export interface Memory extends Pick<Policy, 'tier' | 'filesystem'> {
  id: string;
  cpus: number;
  memoryBytes: number;
  processes: number;
  /** Of the session tokens that they may hold. */
  tokenHashes: string[];
}

/** What a snapshot keeps of its sandbox, besides the files. */
export interface SnapshotSource {
  sandbox: string;
  policy: string;
  /** Unset: a container. */
  tier?: Tier;
  metadata: Record<string, string>;
  /** The top one of its image, which no older thing shares. */
  layer: string;
  network: CallerNetwork;
  tokens: Holder['tokens'];
  volumes: Pick<NamedMount, 'name' | 'path' | 'readOnly'>[];
}

/** One build, or one snapshot. */
export interface Version {
  /** A UUID, as E2B's clients expect of a build. */
  id: string;
  createdAtMs: number;
  usedAtMs: number;
  tags: string[];
  environment: Environment;
  snapshot?: SnapshotSource;
  memory?: Memory;
  /** Set for a snapshot that had memory. Completes "It was not kept when …". */
  lostMemory?: string;
  /** It holds no layers on this machine. */
  cold?: boolean;
}

/** As in E2B, a snapshot is a template too. */
export interface Template {
  id: string;
  project: string;
  name?: string;
  builtIn?: true;
  createdAtMs: number;
  /** Oldest first. A built-in one has none until its image is built. */
  versions: Version[];
}

export interface Found {
  template: Template;
  version: Version;
}

export function loseMemory(version: Version, when: string): Version {
  return version.memory ? { ...version, memory: undefined, lostMemory: when } : version;
}

/** Its own layers and memory, as far as they are on this machine. */
export function storedOf({ cold, memory, environment }: Version): string[] {
  return cold ? [] : [...environment.image.layers, ...(memory ? [memory.id] : [])];
}

export const DEFAULT_TAG = 'default';
