import { statfs } from 'node:fs/promises';
import type { Storage } from '../catalogue/storage.ts';
import type { LiveConfig } from '../config/live-config.ts';
import { StockadeError } from '../core/errors.ts';
import { MiB } from '../core/units.ts';

export interface RoomParts {
  stateDir: string;
  config: LiveConfig;
  storage: Pick<Storage, 'requireRoom'>;
}

/** How much a project may write between two looks at the room that is left. */
const CHECK_BYTES = 8 * MiB;

/** Holds many small writers, together, to the host's reserve and their project's storage quota. */
export class Room {
  readonly #parts: RoomParts;
  readonly #sinceCheck = new Map<string, number>();

  constructor(parts: RoomParts) {
    this.#parts = parts;
  }

  /** `pendingBytes` are not yet among what the project keeps, and `diskBytes` are still to be written here. */
  async require(project: string, pendingBytes: number, diskBytes: number | undefined): Promise<void> {
    const { stateDir, config, storage } = this.#parts;
    if (diskBytes !== undefined && !config.current.cluster) {
      const { bavail, bsize } = await statfs(stateDir);
      if (bavail * bsize - diskBytes < config.current.host.reserve.diskBytes) {
        throw new StockadeError('disk_full', "The server's disk has no room but its reserve", {
          hint: 'Free some with "stockade prune".',
        });
      }
    }
    await storage.requireRoom(project, pendingBytes);
    this.#sinceCheck.set(project, 0);
  }

  /** Counts what is written, and says whether to call `require`. It says so until that has passed. */
  isDue(project: string, writtenBytes = 0): boolean {
    const bytes = (this.#sinceCheck.get(project) ?? CHECK_BYTES) + writtenBytes;
    this.#sinceCheck.set(project, bytes);
    return bytes >= CHECK_BYTES;
  }
}
