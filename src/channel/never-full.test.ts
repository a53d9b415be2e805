import { once } from 'node:events';
import { connect, createServer } from 'node:http2';
import { Duplex } from 'node:stream';
import { setImmediate } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { neverFull } from './never-full.ts';

test('a session that is still writing when its peer hangs up just ends', async () => {
  const towards = (other) => (chunk, _, done) => done(void setImmediate().then(() => other().push(chunk)));
  const near = new Duplex({ read() {}, write: towards(() => far) });
  // Like a socket whose last bytes nobody takes, it never finishes.
  const far = new Duplex({ read() {}, write: towards(() => near), final() {} });
  const server = createServer();
  server.emit('connection', neverFull(far));
  const client = connect('http://peer', { createConnection: () => near });
  client.request({ ':method': 'POST' });
  const [stream] = await once(server, 'stream');
  stream.respond();
  near._write = () => {};
  for (let turn = 0; turn < 10; turn++) await setImmediate();
  far.push(null);
  for (let turn = 0; turn < 10; turn++, await setImmediate()) if (!stream.destroyed) stream.write('late');
  expect([stream.destroyed, far.destroyed]).toEqual([true, true]);
});
