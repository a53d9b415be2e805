import * as fs from 'node:fs';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { readChunks } from '../core/tree-pack.ts';
import { MiB } from '../core/units.ts';

const MAX_BYTES_IN_MEMORY = MiB;

/** An upload, held until it is whole: in memory while it is small, and then in a file with no name. */
class Staging {
  size = 0;
  #chunks: Buffer[] = [];
  #fd: number | undefined;

  add(bytes: Buffer): void {
    this.size += bytes.length;
    this.#chunks.push(bytes);
    if (this.size <= MAX_BYTES_IN_MEMORY) return;
    if (this.#fd === undefined) {
      const path = `/var/tmp/.stockade-${Math.random().toString(36).slice(2)}`;
      this.#fd = fs.openSync(path, 'wx+', 0o600);
      fs.unlinkSync(path);
    }
    for (const chunk of this.#chunks.splice(0)) fs.writeFileSync(this.#fd, chunk);
  }

  /** Writes the bytes from `start` up to `end` to the same place in `target`. */
  async copyTo(target: number, start: number, end: number): Promise<void> {
    const chunks =
      this.#fd === undefined
        ? [Buffer.concat(this.#chunks).subarray(start, end)]
        : readChunks(this.#fd, start, end - start);
    let position = start;
    for (const chunk of chunks) {
      for (let at = 0; at < chunk.length; ) at += fs.writeSync(target, chunk, at, chunk.length - at, position + at);
      position += chunk.length;
      if (this.#fd !== undefined) await nextTurn();
    }
  }

  close(): void {
    if (this.#fd !== undefined) fs.closeSync(this.#fd);
  }
}

/**
 * Replaces a file's content, unless the upload is cut or the disk fills, which leave it as it was. The file is
 * changed in place and not renamed over, so that its links, mode and watchers carry on.
 */
export async function overwrite(fd: number, input: AsyncIterable<Buffer>): Promise<void> {
  const staging = new Staging();
  try {
    for await (const bytes of input) staging.add(bytes);
    const oldSize = fs.fstatSync(fd).size;
    const shared = Math.min(oldSize, staging.size);
    // Only the part past the old end needs new space, so it goes first.
    await staging.copyTo(fd, shared, staging.size).catch((error: unknown) => {
      fs.ftruncateSync(fd, oldSize);
      throw error;
    });
    await staging.copyTo(fd, 0, shared);
    if (staging.size < oldSize) fs.ftruncateSync(fd, staging.size);
  } finally {
    staging.close();
  }
}
