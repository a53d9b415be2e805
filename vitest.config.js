import { tmpdir } from 'node:os';
import { defineConfig } from 'vitest/config';
import { BaseSequencer } from 'vitest/node';

/** These watch the host's free disk, or measure a share of its processors. */
const ALONE = ['admission', 'limits', 'usage'].map((name) => `test/${name}.test.ts`);

/** Vitest begins with the largest files. These are small and slow, and would keep one core busy after the other had finished. */
const FIRST = ['contract-microvm', 'recovery', 'contract-container', 'memory', 'state-crashes', 'contract-gvisor'];

class SlowestFirst extends BaseSequencer {
  async sort(files) {
    const rank = ({ moduleId }) => FIRST.toReversed().findIndex((name) => moduleId.endsWith(`/test/${name}.test.ts`));
    return (await super.sort(files)).toSorted((a, b) => rank(b) - rank(a));
  }
}

export default defineConfig({
  // The tests run as root, and must leave nothing of root's in the checkout.
  cacheDir: `${tmpdir()}/stockade-vitest`,
  test: {
    setupFiles: ['test/support/own-network.ts', 'test/support/seed.ts'],
    cache: false,
    sequence: { sequencer: SlowestFirst },
    testTimeout: 90_000,
    hookTimeout: 90_000,
    projects: [
      {
        extends: true,
        test: { name: 'paired', include: ['src/**/*.test.ts', 'test/*.test.ts'], exclude: ALONE, maxWorkers: 2 },
      },
      { extends: true, test: { name: 'alone', include: ALONE, maxWorkers: 1, sequence: { groupOrder: 1 } } },
    ],
  },
});
