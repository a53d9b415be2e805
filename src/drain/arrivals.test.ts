import { setImmediate } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { StockadeError } from '../core/errors.ts';
import { Arrivals } from './arrivals.ts';

test.each([
  ['memory_unusable', ['memory', 'given up: Why', 'files']],
  ['exhausted', ['memory']],
  ['unavailable', ['memory']],
])('a moved sandbox gives up its memory only if that fits no worker: %s', async (code, expected) => {
  const paused = { cause: 'move', stored: 'memory' };
  const record = { id: 'a', paused, environment: {}, policy: {}, limits: {}, lifecycle: {}, volumes: [] };
  const steps = [];
  const lives = {
    async wakeIfIdle() {
      steps.push(paused.stored ?? 'files');
      if (paused.stored) throw new StockadeError(code, 'Why');
      record.slot = 'worker/slot';
      follow(sandbox, true);
    },
    async giveUpMemory(_, why) {
      steps.push(`given up: ${why}`);
      paused.stored = undefined;
    },
  };
  const sandbox = { record };
  let follow;
  const sandboxes = { index: { follow: (follower) => (follow = follower) } };
  const arrivals = new Arrivals({ lives, sandboxes, fleet: { place: () => ({}) }, log() {} });
  follow(sandbox, true);
  arrivals.advance();
  await setImmediate();
  expect(steps).toEqual(expected);
});
