import { expect, test } from 'vitest';
import { reasonToExit } from './departure.ts';

test.each([
  ['stays while the leader may still want its files', {}, false],
  ['goes once it is empty and released', { isReleased: true }, true],
  ['stays while it has a sandbox, whatever the leader says', { sandboxes: 1, isReleased: true, quietMs: 1e6 }, false],
  ['stays while a call is open', { isReleased: true, quietMs: 0 }, false],
  ['stays through a take-over', { leaderlessMs: 8000 }, false],
  ['goes if it is empty and has no leader', { leaderlessMs: 11_000 }, true],
  ['waits longer for a leader while it has a sandbox', { sandboxes: 1, leaderlessMs: 11_000 }, false],
  ['does not wait for one for ever', { sandboxes: 1, leaderlessMs: 61_000 }, true],
  ['goes if it is empty and the leader forgets it', { quietMs: 31_000 }, true],
])('a worker that was told to stop %s', (_, standing, goes) => {
  const reason = reasonToExit({ sandboxes: 0, leaderlessMs: 0, isReleased: false, quietMs: 10, ...standing });
  expect(reason !== undefined).toBe(goes);
});
