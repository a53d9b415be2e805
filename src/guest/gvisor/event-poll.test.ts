import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { connect, createServer } from 'node:net';
import koffi from 'koffi';
import { expect, onTestFinished, test } from 'vitest';
import { libcCall } from '../../core/libc.ffi.ts';
import { renewEventPoll, watchedBy } from './event-poll.ffi.ts';

const node = koffi.load(null);
const loop = node.func('void* uv_default_loop()')();
const poll = node.func('int uv_backend_fd(void*)')(loop);
const members = () =>
  [...readFileSync(`/proc/self/fdinfo/${poll}`, 'utf8').matchAll(/^tfd: +(\d+)/gm)].map(([, fd]) => Number(fd));

test("a new set has all that this Node's loop watches and nothing else, and the loop goes on", async () => {
  const server = createServer((socket) => socket.pipe(socket)).listen(0, '127.0.0.1');
  onTestFinished(() => server.close());
  await once(server, 'listening');
  await expect.poll(members, { timeout: 20_000 }).toContain(server._handle.fd);
  const stray = libcCall('eventfd', 'int', 'int, int')(0, 0);
  libcCall('epoll_ctl', 'int', 'int, int, int, void*')(poll, 1, stray, Uint32Array.of(1, stray, stray, 0));
  expect(members()).toContain(stray);
  renewEventPoll();
  expect(members()).not.toContain(stray);
  expect(members()).toContain(server._handle.fd);
  expect(String(await once(connect(server.address().port, '127.0.0.1').end('echo'), 'data'))).toBe('echo');
});

test('a loop that is laid out otherwise is not followed into memory', () => {
  const other = koffi.alloc('uint8', 256);
  koffi.encode(other, koffi.array('uint8', 256), Array(256).fill(1));
  expect(watchedBy(other, poll)).toBeUndefined();
  expect(watchedBy(other, 0x01010101)).toBeUndefined();
});
