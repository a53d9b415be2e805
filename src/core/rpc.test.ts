import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, onTestFinished, test } from 'vitest';
import { scratchDirectory } from '../../test/support/scratch.ts';
import { StockadeError } from './errors.ts';
import { bytesFrame, jsonFrame } from './frames.ts';
import { RpcPeer } from './rpc.ts';

const METHODS = {
  echo: async (argument) => argument,
  slow: (ms) => sleep(ms, ms),
  never: () => new Promise(() => {}),
  deny: () => Promise.reject(new StockadeError('denied', 'No', { hint: 'Ask first.' })),
  crash: () => Promise.reject(new TypeError('Oops')),
};

async function connectedPeers() {
  const path = `${scratchDirectory()}/rpc.sock`;
  const listener = createServer().listen(path);
  const nearSocket = connect(path);
  const [farSocket] = await once(listener, 'connection');
  listener.close();
  const options = { name: 'the peer', maxMessageBytes: 1000, handler: (method, argument) => METHODS[method](argument) };
  const near = new RpcPeer(nearSocket, options);
  onTestFinished(() => near.close());
  return { near, far: new RpcPeer(farSocket, options), farSocket };
}

test('both ends call at once, and each reply finds its call whatever the order', async () => {
  const { near, far } = await connectedPeers();
  const calls = [near.call('slow', 20), far.call('echo', { é: [null] }), near.call('slow', 1), far.call('echo')];
  expect(await Promise.all(calls)).toEqual([20, { é: [null] }, 1, undefined]);
});

test.each([
  ['deny', 'denied', 'No. Ask first.'],
  ['crash', 'internal', 'Oops'],
])('a failure of %s arrives as %s, and the connection goes on', async (method, code, message) => {
  const { near } = await connectedPeers();
  const error = await near.call(method, null).catch((error) => error);
  expect(error).toBeInstanceOf(StockadeError);
  expect(error).toMatchObject({ code, message });
  expect(await near.call('echo', 1)).toBe(1);
});

test('a reply to no call is ignored', async () => {
  const { near, farSocket } = await connectedPeers();
  farSocket.write(jsonFrame('message', { id: 99, error: { code: 'denied', message: 'No' } }));
  expect(await near.call('echo', 1)).toBe(1);
});

test.each([
  ['hangs up', (socket) => socket.destroy()],
  ['sends garbage', (socket) => socket.write('GET / HTTP/1.1\r\n')],
  ['sends bytes', (socket) => socket.write(bytesFrame('data', Buffer.of(1)))],
  ['sends null', (socket) => socket.write(jsonFrame('message', null))],
  ['sends too much', (socket) => socket.write(jsonFrame('message', { id: 0, result: 'x'.repeat(1000) }))],
])('open and later calls fail when the peer %s', async (_, misbehave) => {
  const { near, farSocket } = await connectedPeers();
  const lost = { code: 'unavailable', message: 'The connection to the peer was lost. Try again.' };
  const open = near.call('never', null);
  misbehave(farSocket);
  await expect(open).rejects.toMatchObject(lost);
  await near.closed;
  await expect(near.call('echo', 1)).rejects.toMatchObject(lost);
});

test.each([
  ['an error that is no text', { id: 0, error: { message: { toString: 0 } } }],
  ['an id that is no number', { id: [[]], method: 'echo' }],
])('%s ends the connection, and leaves no call waiting', async (_, packet) => {
  const { near, farSocket } = await connectedPeers();
  const call = near.call('never');
  farSocket.write(jsonFrame('message', packet));
  await expect(call).rejects.toMatchObject({ code: 'unavailable' });
});
