import { resolve } from 'node:path';
import { defineConfig } from 'vitest/config';
import { BaseSequencer } from 'vitest/node';
import common from '../../vitest.config.js';

const MINUTE_MS = 60_000;

/** A suite's files share one machine, and the README's first command must meet it unused. */
class FirstCommandFirst extends BaseSequencer {
  async sort(files) {
    const key = ({ moduleId }) => (moduleId.endsWith('/first-command.test.ts') ? '' : moduleId);
    return files.toSorted((a, b) => key(a).localeCompare(key(b)));
  }
}

const suite = (name, timeoutMs, globalSetup = `test/heavy/${name}/global-setup.ts`) => ({
  cacheDir: common.cacheDir,
  test: {
    name,
    root: resolve(import.meta.dirname, '../..'),
    include: [`test/heavy/${name}/*.test.ts`],
    globalSetup,
    fileParallelism: false,
    testTimeout: timeoutMs,
    hookTimeout: timeoutMs,
  },
});

export default defineConfig({
  cacheDir: common.cacheDir,
  test: {
    cache: false,
    reporters: 'verbose',
    sequence: { sequencer: FirstCommandFirst },
    teardownTimeout: MINUTE_MS,
    projects: [
      suite('vm', 5 * MINUTE_MS),
      suite('network', 2 * MINUTE_MS, []),
      suite('workloads', 3 * MINUTE_MS, []),
      suite('ecosystem', 2 * MINUTE_MS, []),
      suite('cluster', 3 * MINUTE_MS, []),
      suite('newcomer', 20 * MINUTE_MS),
    ],
  },
});
