import { createHash } from 'node:crypto';
import { ADMIN, type ApiClient } from '../../client/api-client.ts';
import { formatBytes } from '../../core/units.ts';
import type { ContextEntry, Entries } from './context-tree.ts';
import type { FileDigests } from './file-digests.ts';
import { packEntries } from './tree-archive.ts';

interface Upload {
  what: string;
  bytes?: number;
  body(): Iterable<Buffer> | AsyncIterable<Buffer>;
}

const HASHES_PER_QUESTION = 1000;

/** What a plan needs on the server. Each is named by a hash, and is sent only if the server lacks it. */
export class Uploads {
  readonly #digests: FileDigests;
  readonly #uploads = new Map<string, Upload>();

  constructor(digests: FileDigests) {
    this.#digests = digests;
  }

  /** As in Docker, names, modes and contents count, and times and owners do not. */
  addTree(what: string, tree: Entries): string {
    const entries = [...tree].sort(([a], [b]) => (a < b ? -1 : 1));
    let listing = 'tree\0';
    let bytes = 0;
    for (const [name, entry] of entries) {
      const isFile = entry.stats.isFile();
      if (isFile) bytes += entry.stats.size;
      listing += `${name}\0${entry.stats.mode}\0${isFile ? this.#digests.of(entry) : (entry.target ?? '')}\0`;
    }
    return this.#add(listing, { what, bytes, body: () => packEntries(entries, this.#digests) });
  }

  addFile(what: string, file: ContextEntry): string {
    const body = (): Iterable<Buffer> => this.#digests.read(file);
    return this.#add(`file\0${this.#digests.of(file)}`, { what, bytes: file.stats.size, body });
  }

  /** What can be read only once has no hash beforehand, and is always sent. */
  addStream(what: string, stream: AsyncIterable<Buffer>): string {
    return this.#add(`stream\0${crypto.randomUUID()}`, { what, body: () => stream });
  }

  async sendMissing(client: ApiClient, tell: (message: string) => void): Promise<void> {
    this.#digests.save();
    const all = [...this.#uploads.keys()];
    const missing = new Set<string>();
    for (let start = 0; start < all.length; start += HASHES_PER_QUESTION) {
      const json = { hashes: all.slice(start, start + HASHES_PER_QUESTION) };
      const reply = await client.call<{ missing: string[] }>('POST', `${ADMIN}/missing-uploads`, { json });
      for (const hash of reply.missing) missing.add(hash);
    }
    for (const [hash, { what, bytes, body }] of this.#uploads) {
      if (!missing.has(hash)) continue;
      tell(`sending ${what}${bytes === undefined ? '' : ` (${formatBytes(bytes)})`}`);
      const headers = { 'Content-Type': 'application/octet-stream' };
      await client.call('PUT', `${ADMIN}/uploads/${hash}`, { headers, body: body() });
    }
  }

  #add(identity: string, upload: Upload): string {
    const hash = createHash('sha256').update(identity).digest('hex');
    this.#uploads.set(hash, upload);
    return hash;
  }
}
