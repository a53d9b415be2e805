import type { BuiltInImages } from '../core/image.ts';
import type { Tier } from '../core/tiers.ts';
import type { Worker } from '../worker/seam.ts';

/** What holds for as long as a link lasts. `name` and `kind` come from the worker's enrolment, and the rest is its own word. */
export interface WorkerFacts {
  name: string;
  /** It changes when the worker's sandboxes or stored files are gone: in a new container, or after a reboot. */
  boot: string;
  version: string;
  kind: 'pod' | 'machine';
  tiers: Tier[];
  /** What its sandboxes may use together. */
  memoryBytes: number;
  maxSandboxes: number;
  sharedVolumes: boolean;
  /** The names of the directories that its config offers as volumes. */
  hostDirectories?: string[];
}

export interface WorkerLoad {
  sandboxes: number;
  freeMemoryBytes: number;
  freeDiskBytes: number;
  builtIns: BuiltInImages;
  /** It has been told to stop, and asks to be drained. */
  leaving: boolean;
  /** How long that drain may let its sandboxes run on. */
  leavingWithinMs?: number;
}

/** One connection to a worker. Once it has closed, all its calls fail with `unavailable`. */
export interface Link {
  facts: WorkerFacts;
  worker: Worker;
  /**
   * Lets the worker's sandboxes run until `leaseMs` after this call at the latest, however late it arrives. One that
   * fails may still have been granted. A lease that has lapsed comes back only on a link on which `recover` was called.
   */
  renew(leaseMs: number): Promise<WorkerLoad>;
  /** Tells a worker that is `leaving` that nothing more is wanted of it. It exits once it holds no sandbox. */
  release(): Promise<void>;
  closed: Promise<void>;
  close(): void;
}
