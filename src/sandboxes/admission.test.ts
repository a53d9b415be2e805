import fc from 'fast-check';
import { afterEach, beforeEach, expect, test, vi } from 'vitest';
import { StockadeError } from '../core/errors.ts';
import { Admission } from './admission.ts';

const FULL = new StockadeError('exhausted', 'The host is full');

beforeEach(() => vi.useFakeTimers());
afterEach(() => vi.useRealTimers());

const pass = (ms) => vi.advanceTimersByTimeAsync(ms);
const delay = (ms) => ms > 0 && new Promise((resolve) => setTimeout(resolve, ms));
const numbered = (project, count) => Array.from({ length: count }, (_, index) => `${project}${index}`);

/** A host with room for so many. A create's project is the first letter of its name. */
function hostWith({ room = 0, size = 1000, waitMs = 10_000, bootMs = 0 } = {}) {
  const admission = new Admission({ size, waitMs });
  const host = {
    admission,
    room,
    attempts: 0,
    started: [],
    outcomes: {},
    create(name, { answerMs = 0, failure } = {}) {
      const caller = new AbortController();
      const start = async () => {
        host.attempts++;
        if (host.room === 0) {
          await delay(answerMs);
          throw FULL;
        }
        if (failure) throw failure;
        host.room--;
        host.started.push(name);
        await delay(bootMs);
        return 'started';
      };
      const settle = (outcome) => (host.outcomes[name] = outcome);
      admission.run(name[0], start, caller.signal).then(settle, settle);
      return caller;
    },
    async arrive(...names) {
      for (const name of names) host.create(name);
      await pass(0);
    },
    async free(count) {
      host.room += count;
      admission.pump();
      await pass(0);
    },
  };
  return host;
}

test('with room a create starts in the same turn, even with no queue, and sets no timer', async () => {
  const host = hostWith({ room: 2, size: 0 });
  for (const name of ['a0', 'a1']) host.create(name);
  expect([host.started, vi.getTimerCount()]).toEqual([['a0', 'a1'], 0]);
  await pass(0);
  expect(host.outcomes).toEqual({ a0: 'started', a1: 'started' });
});

test('any other failure is passed on, and not tried again', async () => {
  const host = hostWith({ room: 1 });
  const failure = new StockadeError('internal', 'The boot failed');
  host.create('a0', { failure });
  await pass(1000);
  expect([host.outcomes.a0, host.attempts]).toEqual([failure, 1]);
});

test('at most 128 start at once, and the rest follow', async () => {
  const host = hostWith({ room: 1000, size: 100, bootMs: 50 });
  await host.arrive(...numbered('a', 229));
  expect(host.started).toHaveLength(128);
  expect(host.outcomes.a228.message).toContain('Too many sandboxes are starting');
  await pass(50);
  expect(host.started).toEqual(numbered('a', 228));
});

test.each([
  ['one at a time', [1, 1, 1, 1, 1, 1, 1]],
  ['all at once', [7]],
  ['in lumps', [2, 3, 2]],
])('projects take turns when room comes %s', async (_, lumps) => {
  const host = hostWith();
  await host.arrive('a0', 'a1', 'a2', 'a3', 'b0', 'b1', 'c0');
  for (const lump of lumps) {
    await pass(250);
    await host.free(lump);
  }
  expect(host.started).toEqual(['a0', 'b0', 'c0', 'a1', 'b1', 'a2', 'a3']);
});

test('a newcomer does not pass those who wait', async () => {
  const host = hostWith();
  await host.arrive('a0');
  host.room = 1;
  await host.arrive('a1', 'b0');
  await pass(100);
  expect(host.started).toEqual(['a0']);
});

test('a burst keeps its order when the host answers out of order', async () => {
  const host = hostWith();
  for (const [index, name] of numbered('a', 200).entries()) host.create(name, { answerMs: 50 - (index % 50) });
  await pass(60);
  await host.free(200);
  expect(host.started).toEqual(numbered('a', 200));
});

test('when much room comes free, the queue drains in parallel', async () => {
  const host = hostWith({ bootMs: 50 });
  await host.arrive(...numbered('a', 200));
  await host.free(200);
  await pass(400);
  expect(host.started).toHaveLength(200);
});

test('a full host is asked ten times a second, however many wait', async () => {
  const host = hostWith();
  await host.arrive(...numbered('a', 50), ...numbered('b', 50));
  host.attempts = 0;
  await pass(1000);
  expect(host.attempts).toBe(10);
});

test('when the queue overflows, the project with the most in it loses its newest', async () => {
  const host = hostWith({ size: 3 });
  await host.arrive('a0', 'a1', 'a2');
  await host.arrive('b0', 'a3');
  expect(host.outcomes).toEqual({ a2: FULL, a3: FULL });
});

test.each([{ size: 0 }, { waitMs: 0 }])(
  'with %j a full host refuses at once, but is asked each time',
  async (queue) => {
    const host = hostWith(queue);
    await host.arrive('a0');
    host.room = 1;
    await host.arrive('a1');
    expect(host.outcomes).toEqual({ a0: FULL, a1: 'started' });
  },
);

test("a wait ends with the host's own reason", async () => {
  const host = hostWith({ waitMs: 1000 });
  await host.arrive('a0', 'a1');
  await pass(999);
  expect(host.outcomes).toEqual({});
  await pass(1);
  expect(host.outcomes).toEqual({ a0: FULL, a1: FULL });
});

test('a caller that hangs up is never started', async () => {
  const host = hostWith();
  const callers = numbered('a', 3).map((name) => host.create(name));
  await pass(0);
  callers[0].abort('gone');
  await host.free(1);
  expect(host.outcomes).toEqual({ a0: 'gone', a1: 'started' });
  const start = vi.fn();
  await expect(hostWith().admission.run('a', start, AbortSignal.abort('gone'))).rejects.toBe('gone');
  expect(start).not.toHaveBeenCalled();
});

test('whatever happens, the queue is bounded and each create gets one answer, in order', async () => {
  const step = fc.oneof(
    { weight: 4, arbitrary: fc.record({ project: fc.constantFrom('a', 'b', 'c') }) },
    fc.record({ free: fc.nat(4) }),
    fc.record({ freeQuietly: fc.nat(2) }),
    fc.record({ abort: fc.nat() }),
    fc.record({ waitMs: fc.nat(400) }),
  );
  const settings = fc.record({ room: fc.nat(3), size: fc.nat(8), waitMs: fc.nat(1000), bootMs: fc.nat(300) });
  await fc.assert(
    fc.asyncProperty(settings, fc.array(step, { maxLength: 50, size: 'max' }), async (chosen, steps) => {
      const host = hostWith(chosen);
      const callers = [];
      const barred = new Set();
      const queued = () => callers.filter(({ name }) => !host.started.includes(name) && !(name in host.outcomes));
      for (const { project, free, freeQuietly = 0, abort, waitMs = 0 } of steps) {
        const name = `${project}${String(callers.length).padStart(2, '0')}`;
        if (project) callers.push({ name, caller: host.create(name) });
        if (free) await host.free(free);
        host.room += freeQuietly;
        const quitter = queued()[abort % queued().length];
        quitter?.caller.abort('gone');
        barred.add(quitter?.name);
        await pass(waitMs);
        expect(queued().length).toBeLessThanOrEqual(chosen.size);
      }
      await pass(chosen.waitMs + chosen.bootMs + 100);
      for (const { name } of callers) {
        const allowed = barred.has(name) ? ['gone'] : host.started.includes(name) ? ['started'] : [FULL];
        expect([host.outcomes[name]]).toEqual(allowed);
      }
      expect(host.started.filter((name) => barred.has(name))).toEqual([]);
      for (const project of 'abc') {
        const own = host.started.filter((name) => name[0] === project);
        expect(own).toEqual([...new Set(own)].sort());
      }
      expect(vi.getTimerCount()).toBe(0);
    }),
    { numRuns: 200 },
  );
});
