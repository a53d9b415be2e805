import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { splice } from '../../src/core/splice.ts';

const OPTIONS = { allowHalfOpen: true, noDelay: true };

/** Stands where a Service would: each connection to 127.0.0.1 goes to the same port of the first of `hosts()` that takes it. */
export async function startBalancer(hosts) {
  const sockets = new Set();
  const server = createServer(OPTIONS, async (client) => {
    sockets.add(client.on('error', () => {}).once('close', () => sockets.delete(client)));
    for (const host of await hosts()) {
      const upstream = connect({ host, port, ...OPTIONS });
      if (await once(upstream, 'connect').catch(() => false)) return splice(client, upstream);
    }
    client.resetAndDestroy();
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const { port } = server.address();
  return {
    port,
    close() {
      server.close();
      for (const socket of sockets) socket.destroy();
    },
  };
}
