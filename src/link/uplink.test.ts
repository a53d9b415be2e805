import { afterEach, expect, test, vi } from 'vitest';
import { StockadeError } from '../core/errors.ts';
import { Uplink } from './uplink.ts';

const ref = { id: 's1', epoch: 1 };
const lost = () => Promise.reject(new StockadeError('unavailable', 'lost'));
const methodsOf = (send) => send.mock.calls.map(([method, { type }]) => type ?? method);

afterEach(() => vi.useRealTimers());

test('what needs an answer waits through a take-over, and after that fails at once', async () => {
  vi.useFakeTimers();
  const uplink = new Uplink(() => {});
  const [first, second] = [vi.fn(), vi.fn(async () => 'value')];
  await uplink.attach(first);
  uplink.detach(first);
  const waiting = uplink.control.credential(ref);
  await vi.advanceTimersByTimeAsync(4000);
  await uplink.attach(second);
  expect(await waiting).toBe('value');
  uplink.detach(second);
  await vi.advanceTimersByTimeAsync(5000);
  for (const method of ['credential', 'certificate', 'ask', 'broker', 'record'])
    await expect(uplink.control[method]({ ...ref, type: 'network.allow' })).rejects.toThrow('cut off');
});

test('reports are kept until they are answered, and a pause is told only after reconciling', async () => {
  const uplink = new Uplink(() => {});
  const { control } = uplink;
  await uplink.attach(lost);
  await control.ended(ref);
  await expect(control.ask({ ...ref, question: 'q' })).rejects.toThrow('lost');
  uplink.detach(lost);
  await Promise.all([control.expired(ref), control.used([]), control.record({ ...ref, type: 'network.deny' })]);
  const [send, next] = [vi.fn(), vi.fn()];
  await uplink.attach(send);
  expect(methodsOf(send)).toEqual(['withdraw', 'network.deny', 'used', 'ended']);
  uplink.reconciled(send);
  expect(methodsOf(send).at(-1)).toBe('expired');
  await new Promise(setImmediate);
  uplink.detach(send);
  await uplink.attach(next);
  uplink.reconciled(next);
  expect(next).not.toHaveBeenCalled();
});

test('a flood of events is bounded, is owned up to, and pushes out no ending', async () => {
  const [log, send] = [vi.fn(), vi.fn()];
  const uplink = new Uplink(log);
  await uplink.control.ended(ref);
  for (let count = 0; count < 4100; count++) await uplink.control.record({ ...ref, type: 'network.end' });
  await uplink.attach(send);
  expect(send).toHaveBeenCalledTimes(4001);
  expect(methodsOf(send).at(-1)).toBe('ended');
  expect(log).toHaveBeenCalledWith(expect.stringContaining('100 reports were dropped'));
});
