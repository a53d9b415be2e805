import * as fs from 'node:fs';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { draftName } from '../core/draft-name.ts';
import { readChunks } from '../core/tree-pack.ts';
import { MiB } from '../core/units.ts';
import { reserveSpace } from './descriptors.ffi.ts';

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
      const path = `/var/tmp/${draftName()}`;
      this.#fd = fs.openSync(path, 'wx+', 0o600);
      fs.unlinkSync(path);
    }
    for (const chunk of this.#chunks.splice(0)) fs.writeFileSync(this.#fd, chunk);
  }

  async copyTo(target: number): Promise<void> {
    for (const chunk of this.#fd === undefined ? this.#chunks : readChunks(this.#fd, 0)) {
      fs.writeFileSync(target, chunk);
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
export async function overwrite(fd: number, input: AsyncIterable<Buffer>, beforeChange: () => void): Promise<void> {
  const staging = new Staging();
  try {
    for await (const bytes of input) staging.add(bytes);
    try {
      reserveSpace(fd, staging.size);
      beforeChange();
    } catch (error) {
      // This gives back what was reserved past the end.
      fs.ftruncateSync(fd, fs.fstatSync(fd).size);
      throw error;
    }
    await staging.copyTo(fd);
    if (staging.size < fs.fstatSync(fd).size) fs.ftruncateSync(fd, staging.size);
  } finally {
    staging.close();
  }
}

/** The same for a small file, which may be new. It needs no room if it does not grow. */
export function rewrite(path: string, bytes: Buffer): void {
  const fd = fs.openSync(path, fs.constants.O_WRONLY | fs.constants.O_CREAT);
  try {
    const { size } = fs.fstatSync(fd);
    if (size > 0 && bytes.length > size) reserveSpace(fd, bytes.length);
    fs.writeFileSync(fd, bytes);
    if (bytes.length < size) fs.ftruncateSync(fd, bytes.length);
  } finally {
    fs.closeSync(fd);
  }
}
