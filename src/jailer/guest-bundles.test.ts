import { expect, test } from 'vitest';
import { bundleOfProgram, hasBundle } from './guest-bundles.ts';

test("only a gVisor guest may have another worker's bundle", () => {
  const guestBundle = bundleOfProgram('0'.repeat(16));
  const has = (tier, isFetched) => hasBundle({ hasLayer: () => isFetched }, { shape: { tier }, guestBundle });
  expect([has('gvisor', true), has('gvisor', false), has('microvm', true)]).toEqual([true, false, false]);
});
