import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { onTestFinished } from 'vitest';

/** An empty directory that lasts as long as the test. */
export function scratchDirectory(): string {
  const path = mkdtempSync(`${tmpdir()}/stockade-test-`);
  onTestFinished(() => rmSync(path, { recursive: true, force: true }));
  return path;
}
