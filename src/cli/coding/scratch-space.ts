import { mkdtempSync, rmSync } from 'node:fs';
import { constants, tmpdir } from 'node:os';

const ENDING = ['SIGINT', 'SIGTERM', 'SIGHUP'] as const;

/** A private directory for the length of `work`. It may hold a copy of a repository, so Ctrl-C removes it too. */
export async function withScratch<T>(work: (directory: string) => Promise<T>): Promise<T> {
  const directory = mkdtempSync(`${tmpdir()}/stockade-git-`);
  const remove = (): void => rmSync(directory, { recursive: true, force: true, maxRetries: 3 });
  const end = (signal: NodeJS.Signals): void => {
    if (process.listenerCount(signal) === 1) process.exit(128 + constants.signals[signal]);
  };
  process.once('exit', remove);
  for (const signal of ENDING) process.on(signal, end);
  try {
    return await work(directory);
  } finally {
    for (const signal of ENDING) process.off(signal, end);
    process.off('exit', remove);
    remove();
  }
}
