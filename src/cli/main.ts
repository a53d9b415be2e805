import { CommanderError } from 'commander';
import { ERROR_TABLE } from '../core/errors.ts';
import { report } from './failure.ts';
import { createProgram } from './program.ts';

// A reader that goes away, as `head` does, is no failure.
for (const stream of [process.stdout, process.stderr]) stream.on('error', () => {});
await createProgram()
  .parseAsync()
  .catch((error: unknown) => {
    // Commander has printed its own.
    process.exitCode =
      error instanceof CommanderError ? error.exitCode && ERROR_TABLE.invalid_argument.exit : report(error);
  });
// An open stdin, or a connection kept alive, would hold the process.
await Promise.all(
  [process.stdout, process.stderr].map((stream) => new Promise((flushed) => stream.write('', flushed))),
);
process.exit();
