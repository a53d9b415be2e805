import type { Writable } from 'node:stream';
import { send } from '../../core/frame-stream.ts';
import type { ContextEntry } from './context-tree.ts';
import type { FileDigests } from './file-digests.ts';

/** A plain tar. Packing it would take longer than sending it to a server on this machine. */
export async function* packEntries(entries: [string, ContextEntry][], digests: FileDigests): AsyncGenerator<Buffer> {
  const archive = (await import('tar-stream')).pack();
  const fill = async (): Promise<void> => {
    for (const [name, entry] of entries) {
      const { stats, target: linkname } = entry;
      const header = { name, mode: stats.mode & 0o7777, mtime: stats.mtime, linkname };
      const type = stats.isFile() ? 'file' : linkname === undefined ? 'directory' : 'symlink';
      const sink = archive.entry({ ...header, type, size: stats.isFile() ? stats.size : 0 }) as unknown as Writable;
      // The archive reports the same failure.
      sink.on('error', () => {});
      if (type !== 'file') continue;
      for (const chunk of digests.read(entry)) await send(sink, chunk);
      sink.end();
    }
    archive.finalize();
  };
  fill().catch((error: Error) => archive.destroy(error));
  yield* archive as AsyncIterable<Buffer>;
}
