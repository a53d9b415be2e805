import type { CoreServices, SandboxServices, Services } from '../api/services.ts';
import type { Depot } from '../depot/depot.ts';
import type { Store } from '../store/store.ts';
import type { Control, Worker } from '../worker/seam.ts';
import type { Feature } from './feature.ts';

/** All that differs between one machine and a cluster: where the state is, and where sandboxes run. */
export interface Ground {
  /** For the audit log, which has a start for each take-over. */
  leader?: { replica: string; term: number };
  openStore(): Promise<Store>;
  openWorkers(parts: WorkerParts): Promise<Workers>;
}

export type WorkerParts = Pick<CoreServices, 'config' | 'store' | 'audit' | 'secrets' | 'log'> & { control: Control };

export interface Workers {
  worker: Worker;
  depot?: Depot;
  /** Called as soon as there are sandboxes to hand to it. */
  attach?(services: SandboxServices): void;
  /** What only a cluster has. It starts after all other features, and closes before them. */
  compose?(services: Services): Promise<Feature<Partial<Services>>>;
  /** No gate asks anything of this server afterwards. The log is still open. */
  stopServing(): Promise<void>;
  /** The store is still open. */
  close(releaseImages: () => Promise<void>): Promise<void>;
}
