import type { Caller } from '../access/caller.ts';
import type { GuestCall } from '../channel/guest-call.ts';
import type { Requests } from '../channel/protocol.ts';
import type { VolumeRequests } from '../channel/volume-calls.ts';
import type { Guests } from '../sandboxes/guests.ts';
import type { Lives } from '../sandboxes/lives.ts';
import type { Sandboxes } from '../sandboxes/sandboxes.ts';
import { requireNoStoredMemory, restsOn } from './holders.ts';
import type { Volume } from './volume.ts';
import { MOUNT_PATH, type VolumeBenches } from './volume-benches.ts';
import type { Volumes } from './volumes.ts';

type Operation = keyof VolumeRequests;

/** Makes one call, and lets the work go on with it. */
export type VolumeCall = <O extends Operation>(
  operation: O,
  request: Omit<VolumeRequests[O], 'volume' | 'root'>,
) => Promise<GuestCall<O>>;

const ONLY_READS = new Set<Operation>(['volumeStat', 'volumeList', 'volumeRead', 'volumePack']);

/** The one way to a volume's files from outside a sandbox. Each call is decided, and then recorded, before it is made. */
export class VolumeContent {
  readonly #volumes: Volumes;
  readonly #benches: VolumeBenches;
  readonly #guests: Guests;
  readonly #sandboxes: Sandboxes;
  readonly #lives: Lives;

  constructor(volumes: Volumes, benches: VolumeBenches, guests: Guests, sandboxes: Sandboxes, lives: Lives) {
    this.#volumes = volumes;
    this.#benches = benches;
    this.#guests = guests;
    this.#sandboxes = sandboxes;
    this.#lives = lives;
  }

  use(
    caller: Caller,
    id: string,
    signal: AbortSignal,
    work: (call: VolumeCall, volume: Volume) => Promise<void>,
  ): Promise<void> {
    const permitted = (writable = false): Volume => this.#volumes.get(caller, id, { writable });
    return this.#benches.use(permitted, signal, (sandbox) => {
      const call: VolumeCall = async (operation, request) => {
        const writes = !ONLY_READS.has(operation);
        if (writes) await this.#wakeHolders(permitted(writes), caller, signal);
        const volume = permitted(writes);
        if (writes)
          requireNoStoredMemory(volume, this.#sandboxes.holders(this.#sandboxes.index.needing(volume.stored)));
        const whole = { ...request, volume: { id, name: volume.name }, root: MOUNT_PATH } as Requests[typeof operation];
        return this.#guests.call({ sandbox, actor: caller.id, signal }, operation, whole);
      };
      return work(call, permitted());
    });
  }

  /** To its caller, an idle holder is running. One that cannot be woken is named in the refusal. */
  async #wakeHolders(volume: Volume, { id: actor }: Caller, signal: AbortSignal): Promise<void> {
    const resting = [...this.#sandboxes.index.needing(volume.stored)].filter(({ record }) => restsOn(volume, record));
    await Promise.allSettled(resting.map((sandbox) => this.#lives.wakeIfIdle({ sandbox, actor, signal })));
  }
}
