import { tmpdir } from 'node:os';
import { defineConfig } from 'vitest/config';

/** These watch the host's free disk, or measure a share of its processors. */
const ALONE = ['admission', 'limits', 'usage'].map((name) => `test/${name}.test.ts`);

export default defineConfig({
  // The tests run as root, and must leave nothing of root's in the checkout.
  cacheDir: `${tmpdir()}/stockade-vitest`,
  test: {
    setupFiles: ['test/support/own-network.ts', 'test/support/seed.ts'],
    cache: false,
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
