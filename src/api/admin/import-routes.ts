import { finished } from 'node:stream/promises';
import { type Caller, requireOperator } from '../../access/caller.ts';
import type { Imported } from '../../archive/import-summary.ts';
import type { Bytes } from '../../blobs/byte-reader.ts';
import { StockadeError } from '../../core/errors.ts';
import { bodyChunks } from '../../core/request-body.ts';
import { type Route, route } from './route.ts';

export type Importer = (caller: Caller, body: Bytes, announce: (imported: Imported) => Promise<void>) => Promise<void>;

/** No other import can begin meanwhile, so a client that has gone without a word is cut off. */
const STALLED_MS = 300_000;

export const IMPORT_ROUTES: Route[] = [
  route({
    method: 'post',
    path: '/cluster/import',
    summary: "Move a machine's data into a fresh cluster. The body is its master key in hex, and then its backup",
    async handle({ services: { archive }, caller, c }) {
      requireOperator(caller);
      if (!archive.importBackup) {
        throw new StockadeError('unsupported', 'This server is one machine, and no cluster', {
          hint: 'Check STOCKADE_API_URL. To move to another machine, use "stockade backup" and "stockade restore".',
        });
      }
      const { incoming, outgoing } = c.env;
      async function* body(): Bytes {
        const cutOff = () => setTimeout(() => incoming.destroy(), STALLED_MS);
        let stalled = cutOff();
        try {
          for await (const piece of bodyChunks(incoming)) {
            clearTimeout(stalled);
            yield piece;
            stalled = cutOff();
          }
        } finally {
          clearTimeout(stalled);
        }
      }
      const pieces = body() as AsyncGenerator<Buffer>;
      const announce = (imported: Imported): Promise<void> => {
        outgoing.writeHead(200, { 'Content-Type': 'application/json', Connection: 'close' });
        return finished(outgoing.end(JSON.stringify(imported)));
      };
      await archive.importBackup(caller, pieces, announce).finally(() => pieces.return(undefined));
    },
  }),
];
