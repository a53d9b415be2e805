import { expect, test } from 'vitest';
import { StockadeError } from '../core/errors.ts';
import { Lanes, laneOf } from './lanes.ts';

const plain = { policy: { tier: 'container' }, volumes: [] };

test.each([{ policy: { tier: 'gvisor' } }, { volumes: [{ volume: { stored: 'one' } }] }])(
  'a create that waits for workers of its own holds up no other: %j',
  async (special) => {
    const lanes = new Lanes({ size: 10, waitMs: 60_000 });
    const { signal } = new AbortController();
    let isFull = true;
    const start = async () => (isFull ? Promise.reject(new StockadeError('exhausted', 'Full')) : 'at last');
    const waiting = lanes.run(laneOf({ ...plain, ...special }), 'ours', start, signal);
    await new Promise(setImmediate);
    expect(await lanes.run(laneOf(plain), 'ours', async () => 'at once', AbortSignal.timeout(1000))).toBe('at once');
    isFull = false;
    lanes.pump();
    expect(await waiting).toBe('at last');
  },
);
