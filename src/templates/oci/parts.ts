import type { Caller } from '../../access/caller.ts';
import type { AuditLog } from '../../audit/audit-log.ts';
import type { Found } from '../../catalogue/template.ts';
import type { GuestCall } from '../../channel/guest-call.ts';
import type { Operation, Requests } from '../../channel/protocol.ts';
import type { LiveConfig } from '../../config/live-config.ts';
import type { Image } from '../../core/image.ts';
import type { Store } from '../../store/store.ts';

interface Workbench {
  call<O extends Operation>(operation: O, request: Requests[O]): Promise<GuestCall<O>>;
  commit(): Promise<{ layer: string; bytes: number; release(): Promise<void> }>;
}

interface Entry {
  project: string;
  layers: string[];
  usedAtMs: number;
}

export interface PullsParts {
  config: LiveConfig;
  store: Store;
  audit: AuditLog;
  catalogue: { resolve(project: string, reference: string): Found };
  storage: {
    addCache(name: string, cache: { entries(): Entry[]; drop(which: (entry: Entry) => boolean): Promise<void> }): void;
    hold(ids: string[]): () => Promise<void>;
    requireRoom(project: string, bytes: number): Promise<void>;
  };
  workbenches: {
    use<T>(
      request: {
        project: string;
        actor?: Caller;
        purpose: string;
        image: Image;
        diskBytes?: number;
        signal: AbortSignal;
      },
      work: (bench: Workbench) => Promise<T>,
    ): Promise<T>;
  };
}
