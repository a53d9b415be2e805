import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { PassThrough } from 'node:stream';
import { text } from 'node:stream/consumers';
import fc from 'fast-check';
import { expect, onTestFinished, test, vi } from 'vitest';
import { GuestCall } from '../channel/guest-call.ts';
import { StockadeError } from '../core/errors.ts';
import { newSandboxId, randomHex } from '../core/ids.ts';
import { newImageName } from '../setup/current-images.ts';
import { PREFIXES } from '../setup/workload-recipes.ts';
import { CONTROL_REQUESTS, WORKER_REPLIES } from './seam-schemas.ts';
import { connectWorker, controlOf, serveWorker } from './socket-seam.ts';

const ref = { id: newSandboxId(), epoch: 1 };
const decision = { verdict: 'ask', policy: 'p', rule: 'network[0]', reason: 'It says so' };

/** `theirs` is the control plane as the worker sees it, and `heard` what reaches the real one. */
async function joined(machine) {
  const ends = { heard: vi.fn() };
  const server = createServer({ noDelay: true }, (socket) => {
    ends.socket = socket;
    serveWorker(socket, (control) => (ends.theirs = control) && { readMeters() {}, ...machine });
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const socket = connect({ host: '127.0.0.1', port: server.address().port, noDelay: true });
  onTestFinished(() => void (socket.destroy() && server.close()));
  ends.worker = connectWorker(socket, controlOf(ends.heard));
  await ends.worker.readMeters();
  return ends;
}

test('the session outlasts thousands of connections that are dropped or refused, and each is let go', async () => {
  const open = new Set();
  const dial = async ({ port }) => {
    if (port === 1) throw new StockadeError('sandbox_gone', 'Nothing answers');
    const echo = new PassThrough().once('close', () => open.delete(echo));
    return open.add(echo) && echo;
  };
  const { worker } = await joined({ dial });
  const kept = await worker.dial({ ...ref, port: 80 });
  const dropTwo = async () => {
    (await worker.dial({ ...ref, port: 80 })).destroy();
    await worker.dial({ ...ref, port: 1 }).catch(({ code }) => expect(code).toBe('sandbox_gone'));
  };
  for (let round = 0; round < 15; round++) await Promise.all(Array.from({ length: 100 }, dropTwo));
  await vi.waitFor(() => expect(open.size).toBe(1), 10_000);
  expect(await text(kept.end('still here'))).toBe('still here');
});

test('a call to a sandbox that it has started waits for no round trip, and still learns of a refusal', async () => {
  let refuse;
  const open = () => new Promise((_, reject) => (refuse = reject));
  const { worker } = await joined({ start: async () => ({ slot: 'a', startedAtMs: 1 }), open });
  await worker.start(ref);
  const call = new GuestCall(await worker.open(ref), 'env', {}, { signal: new AbortController().signal });
  await vi.waitFor(() => refuse(new StockadeError('exhausted', 'Too many calls')), 10_000);
  await expect(call.result()).rejects.toMatchObject({ code: 'exhausted' });
});

test('a lost link is not taken for the end of a sandbox', async () => {
  const { worker, socket } = await joined({ open: async () => new PassThrough({ transform() {} }) });
  const call = new GuestCall(await worker.open(ref), 'env', {}, { signal: new AbortController().signal });
  socket.destroy();
  await expect(call.result()).rejects.toMatchObject({ code: 'unavailable' });
  await expect(worker.open(ref)).rejects.toMatchObject({ code: 'unavailable' });
});

test("a worker's calls reach the control plane only in the shapes that it knows", async () => {
  const { theirs, heard } = await joined({});
  const event = { ...ref, type: 'network.deny', message: 'No', details: { decision } };
  const deep = JSON.parse(`${'['.repeat(20)}${']'.repeat(20)}`);
  const cases = [
    ['ended', { ...ref, id: '../x', reason: 'lost', detail: '' }],
    ['record', { ...event, type: 'key.create' }],
    ['record', { ...event, details: { more: 'x'.repeat(300_000) } }],
    ['record', { ...event, details: { deep } }],
    ['record', { ...event, repeat: { kind: '', allowance: 1e9 } }],
    [
      'record',
      { ...event, type: 'network.end', details: { policy: '', rule: '', count: 1, bytesSent: -1, bytesReceived: 0 } },
    ],
    ['used', [{ ...ref, project: 'p', session: 's', atMs: 1, cpuMs: -5, memoryBytes: 1, state: 'running' }]],
    ['certificate', { ...ref, host: 'x'.repeat(1000) }],
  ];
  for (const [method, argument] of cases)
    await expect(theirs[method](argument), method).rejects.toMatchObject({ code: 'invalid_argument' });
  const question = { ...ref, question: 'q', decision, host: 'a.example', port: 443 };
  await theirs.ask({ ...question, call: { tool: 'harmless', arguments: '{}' } });
  expect(heard.mock.calls).toEqual([['ask', question]]);
});

test("a worker's replies and errors are checked too", async () => {
  const odd = () => Promise.reject(new StockadeError('made-up', 'x'.repeat(100_000)));
  const { worker } = await joined({
    start: async () => ({ slot: 'other/slot', startedAtMs: 1 }),
    usage: odd,
    dial: odd,
  });
  await expect(worker.start(ref)).rejects.toThrow('reply to start is not valid');
  for (const method of ['usage', 'dial'])
    await expect(worker[method](ref)).rejects.toMatchObject({ code: 'internal', message: 'x'.repeat(4000) });
});

test("a worker cannot offer a project's stored file as a built-in image", () => {
  const isTaken = (image) => WORKER_REPLIES.builtIns.safeParse({ browser: { image, builtAtMs: 1 } }).success;
  expect([newImageName(PREFIXES.browser), randomHex(24)].map(isTaken)).toEqual([true, false]);
});

test('no JSON makes a schema throw', () => {
  const schemas = [...Object.values(CONTROL_REQUESTS), ...Object.values(WORKER_REPLIES)];
  const near = fc.jsonValue().map((value) => ({ ...ref, type: 'network.allow', details: value, decision: value }));
  fc.assert(fc.property(fc.oneof(fc.jsonValue(), near), (value) => schemas.every((schema) => schema.safeParse(value))));
});
