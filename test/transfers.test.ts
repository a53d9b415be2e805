import { spawn } from 'node:child_process';
import { createHash, randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { readFileSync, writeFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { output, residentBytes, sandboxOn, statusField, useServer } from './support/fixtures.ts';
import { STOCKADE } from './support/server.ts';

const server = useServer({ config: 'pools: []\npolicies: { default: { limits: { memory: 256MiB } } }' });
const MiB = 2 ** 20;

/** How far the server's memory rose, at its highest, while `work` ran. */
async function peakGrowth(work) {
  const { pid } = server.process;
  writeFileSync(`/proc/${pid}/clear_refs`, '5');
  const before = residentBytes(pid);
  await work();
  return Number.parseInt(statusField(pid, 'VmHWM'), 10) * 1024 - before;
}

async function digestOf(chunks) {
  const hash = createHash('sha1');
  for await (const chunk of chunks) hash.update(chunk);
  return hash.digest('hex');
}

test('2 GiB go in and out byte for byte, and add under 100 MB to the server', { timeout: 400_000 }, async () => {
  const sandbox = await sandboxOn(server, { timeoutMs: 600_000 });
  const block = randomBytes(MiB);
  function* blocks() {
    for (let index = 0; index < 2048; index++) yield Buffer.from(block).fill(`${index} `, 0, 64);
  }
  const expected = await digestOf(blocks());
  const growth = await peakGrowth(async () => {
    await sandbox.files.write('big', ReadableStream.from(blocks()));
    expect(await digestOf(await sandbox.files.read('big', { format: 'stream' }))).toBe(expected);
  });
  expect(growth).toBeLessThan(100e6);
  expect(await output(sandbox, 'stat -c %s big')).toBe(`${2048 * MiB}\n`);
});

test('a reader that pauses holds the command back, and then gets every byte', { timeout: 200_000 }, async () => {
  const sandbox = await sandboxOn(server);
  const script = 'head -c 500M /dev/urandom | tee copy; touch finished';
  const cli = spawn(STOCKADE, ['exec', sandbox.sandboxId, 'sh', '-c', script], {
    env: { PATH: process.env.PATH, ...server.env },
  });
  let digest;
  const growth = await peakGrowth(async () => {
    await once(cli.stdout, 'readable');
    await sleep(2000);
    expect((await sandbox.files.getInfo('copy')).size).toBeLessThan(50 * MiB);
    digest = await digestOf(cli.stdout);
  });
  expect(await output(sandbox, 'sha1sum <copy')).toBe(`${digest}  -\n`);
  expect(growth).toBeLessThan(100e6);
});

test('binary stdin reaches a command whole', async () => {
  const bytes = randomBytes(20 * MiB);
  const { stdout } = await server.cli(['run', 'cat'], { input: bytes, encoding: 'buffer' });
  expect(stdout.equals(bytes)).toBe(true);
  expect(readFileSync(`${server.runDir}/jailer.log`, 'utf8')).toBe('');
});

test('bulk data in both directions at once does not stall the channel', async () => {
  const sandbox = await sandboxOn(server);
  const bytes = randomBytes(30_000_000);
  await sandbox.files.write('first', new Blob([bytes]));
  const download = async () => Buffer.from(await sandbox.files.read('first', { format: 'bytes' })).equals(bytes);
  const upload = async (name) => Boolean(await sandbox.files.write(name, new Blob([bytes])));
  expect(await Promise.all([download(), upload('a'), download(), upload('b')])).toEqual([true, true, true, true]);
});
