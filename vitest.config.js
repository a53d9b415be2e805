import { tmpdir } from 'node:os';
import { defineConfig } from 'vitest/config';

export default defineConfig({
  // The tests run as root, and must leave nothing of root's in the checkout.
  cacheDir: `${tmpdir()}/stockade-vitest`,
  test: {
    include: ['src/**/*.test.ts', 'test/*.test.ts'],
    setupFiles: ['test/support/seed.ts'],
    cache: false,
    // Some tests count what is left on the host, or fill its processors.
    fileParallelism: false,
    testTimeout: 60_000,
    hookTimeout: 60_000,
  },
});
