import { closeSync, readFileSync } from 'node:fs';
import type { Logger } from '../core/logger.ts';

/** The launcher hands the settings over in a file with no name, since they hold secrets. */
export function takeSettings<Settings>(): Settings {
  process.umask(0o077);
  const input = Number(process.argv[2]);
  const settings = JSON.parse(readFileSync(`/proc/self/fd/${input}`, 'utf8'));
  closeSync(input);
  return settings;
}

/** An error that one connection leaves with no listener must not end the service of all others. Nothing is allowed by it. */
export function surviveUnhandled(log: Logger): void {
  for (const event of ['unhandledRejection', 'uncaughtException'])
    process.on(event, (error) => log('a failure went unhandled', error));
}
