import type { Image, VolumeMount } from '../core/image.ts';
import type { CallerNetwork } from '../policy/network.ts';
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
  /** Both run at each boot, before the sandbox is handed over. */
  startCommand?: string;
  readyCommand?: string;
  /** Wishes, which are cut to the policy's limits. */
  cpus?: number;
  memoryBytes?: number;
  /** The pulled images that it holds, each with its digest. */
  origins: string[];
}

export interface NamedMount extends VolumeMount {
  name: string;
  /** Where a host directory's name led when it was mounted. No reply shows it. */
  hostPath?: string;
}

/** What a snapshot keeps of its sandbox, besides the files. */
export interface SnapshotSource {
  sandbox: string;
  policy: string;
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
  /** Oldest first. */
  versions: Version[];
}

export interface Found {
  template: Template;
  version: Version;
}

export const DEFAULT_TAG = 'default';
