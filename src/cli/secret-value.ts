import { createReadStream } from 'node:fs';
import { type Readable, Writable } from 'node:stream';
import { errnoOf, StockadeError } from '../core/errors.ts';
import { KiB } from '../core/units.ts';

/** Past the server's limit, which it states itself. This one is for a source that never ends. */
const MAX_READ_BYTES = 64 * KiB;

async function readAll(source: Readable, what: string): Promise<string> {
  const refuse = (why: string): never => {
    throw new StockadeError('invalid_argument', `Cannot take a value from ${what}: ${why}`);
  };
  let bytes = Buffer.alloc(0);
  try {
    for await (const chunk of source) {
      bytes = Buffer.concat([bytes, chunk]);
      if (bytes.length > MAX_READ_BYTES) break;
    }
  } catch (error) {
    refuse(errnoOf(error) ?? 'that is no path');
  }
  if (bytes.length > MAX_READ_BYTES) refuse('it is too long for a secret');
  // The decoder drops a BOM.
  const text = new TextDecoder().decode(bytes).replace(/\r?\n$/, '');
  if (/[\0\uFFFD]/.test(text)) refuse('it is not UTF-8 text');
  if (/[\r\n]/.test(text)) refuse('it has more than one line, and a request cannot carry that');
  return text || refuse('it is empty');
}

async function prompt(question: string): Promise<string> {
  const { createInterface } = await import('node:readline');
  const nowhere = new Writable({ write: (_chunk, _encoding, done) => done() });
  const lines = createInterface({ input: process.stdin, output: nowhere, terminal: true });
  // Only now is the terminal's own echo off.
  process.stderr.write(`${question} (not shown): `);
  const answer = await new Promise<string>((resolve) => lines.once('line', resolve).once('close', () => resolve('')));
  lines.close();
  process.stderr.write('\n');
  if (answer === '') throw new StockadeError('invalid_argument', 'No value was given');
  return answer;
}

export const readValueFile = (path: string): Promise<string> => readAll(createReadStream(path), path);

/** Never from the command line, which other users and the shell's history can read. */
export function readValue(question: string): Promise<string> {
  return process.stdin.isTTY ? prompt(question) : readAll(process.stdin, 'stdin');
}
