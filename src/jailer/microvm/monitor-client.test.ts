import { once } from 'node:events';
import { mkdtempSync, rmSync, statSync } from 'node:fs';
import { createServer } from 'node:net';
import { tmpdir } from 'node:os';
import { expect, onTestFinished, test } from 'vitest';
import { RpcPeer } from '../../core/rpc.ts';
import { MiB } from '../../core/units.ts';
import { MonitorClient } from './monitor-client.ts';

/** A monitor that sends `memory`, and answers every call with `handler`. */
async function monitor(handler, memory = '') {
  const dir = mkdtempSync(`${tmpdir()}/stockade-monitor-`);
  const client = new MonitorClient(`${dir}/monitor`);
  const answer = (socket) => new RpcPeer(socket, { name: 'test', maxMessageBytes: MiB, handler });
  const servers = [
    createServer(answer).listen(client.sockets.requests),
    createServer((socket) => socket.on('error', () => {}).end(memory)).listen(client.sockets.memoryOut),
  ];
  await Promise.all(servers.map((server) => once(server, 'listening')));
  onTestFinished(() => {
    for (const server of servers) server.close();
    rmSync(dir, { recursive: true });
  });
  return { client, path: `${dir}/memory` };
}

test('root stores no more than the machine can hold', async () => {
  const { client, path } = await monitor(async () => 8 * MiB, Buffer.alloc(8 * MiB));
  await expect(client.save(path, MiB)).rejects.toThrow('more memory than it has');
  expect(statSync(path).size).toBeLessThan(2 * MiB);
});

test('memory that did not all arrive is an error', async () => {
  const { client, path } = await monitor(async () => 100, 'less');
  await expect(client.save(path, MiB)).rejects.toThrow('cut short');
});

test("a monitor's error stays short text", async () => {
  const says = async (text) => (await monitor(() => Promise.reject(new Error(text)))).client.ask('carryOn', null);
  await expect(says('a\x1b[2J')).rejects.toThrow('The microVM failed: a\\u001b[2J');
  await expect(says('a'.repeat(MiB / 2))).rejects.toThrow(/^The microVM failed: it ended$/);
});
