// The agent's end of the pipes, on descriptors 3 to 5. It echoes each stream, unless that begins with an order.
import { createServer } from 'node:http2';
import { HTTP2_SETTINGS, PATHS, SESSION_WINDOW_BYTES } from '../../src/channel/protocol.ts';
import { listenOnPipes } from '../../src/guest/pipe-listener.ts';

/** An HTTP/2 frame of a type that nobody knows, which a peer must ignore. */
const NOISE = Buffer.concat([Buffer.of(4, 0, 0, 0xee, 0, 0, 0, 0, 0), Buffer.alloc(0x4_0000)]);

let connection;
const ORDERS = {
  flood: (stream) => stream.write(Buffer.alloc(2 ** 24)),
  'hang up': (stream) => stream.session.destroy(),
  noise: () => setImmediate(() => connection.write(Buffer.concat(Array(24).fill(NOISE)))),
};

const server = createServer({ settings: HTTP2_SETTINGS, maxSessionMemory: 1024 });
server.on('session', (session) => session.setLocalWindowSize(SESSION_WINDOW_BYTES));
server.on('stream', (stream, headers) => {
  stream.on('error', () => {}).respond();
  if (headers[':path'] === PATHS.gate) return;
  stream.once('data', (first) => (ORDERS[first] ?? (() => stream.pipe(stream).write(first)))(stream));
});
listenOnPipes({ input: 3, output: 4, attention: 5 }, (made) => server.emit('connection', (connection = made)));
