import { readFileSync, statSync } from 'node:fs';
import { type Document, isMap, isScalar, isSeq, LineCounter, type Node, parseDocument } from 'yaml';
import { StockadeError } from '../core/errors.ts';
import { formatBytes, MiB } from '../core/units.ts';
import type { Config } from './config.ts';
import { configSchema } from './schema.ts';

const MAX_FILE_BYTES = 4 * MiB;
const MAX_REPORTED = 10;

/** Where the key at `path` is written, or else the nearest thing above it. */
function offsetOf(document: Document, path: PropertyKey[]): number {
  let node: unknown = document.contents;
  let offset = 0;
  for (const step of path) {
    const pair = isMap(node) ? node.items.find(({ key }) => isScalar(key) && String(key.value) === step) : undefined;
    node = isSeq(node) ? node.items[step as number] : pair?.value;
    offset = ((pair?.key ?? node) as Node | undefined)?.range?.[0] ?? offset;
  }
  return offset;
}

/** Every problem is named with its file, line and key. */
export function parseConfig(text: string, path: string): Config {
  const lineCounter = new LineCounter();
  const refuse = (problems: { offset: number; message: string }[]): never => {
    const lines = problems.map(({ offset, message }) => `${path}:${lineCounter.linePos(offset).line}: ${message}`);
    throw new StockadeError('invalid_argument', lines.slice(0, MAX_REPORTED).join('\n'));
  };
  if (text.includes('\0'))
    throw new StockadeError('invalid_argument', `${path} is not UTF-8 text`, { hint: 'Save it as UTF-8.' });
  const document = parseDocument(text, { lineCounter, prettyErrors: false, merge: true, logLevel: 'error' });
  const faults = [...document.errors, ...document.warnings];
  if (faults.length > 0)
    refuse(faults.map(({ pos, message }) => ({ offset: pos[0], message: `not valid YAML: ${message}` })));
  let value: unknown;
  try {
    value = document.toJS();
  } catch (error) {
    refuse([{ offset: 0, message: `not valid YAML: ${StockadeError.from(error).message}` }]);
  }
  const result = configSchema.safeParse(value);
  if (result.success) return { path, ...result.data };
  return refuse(
    result.error.issues.flatMap((issue) => {
      const paths = issue.code === 'unrecognized_keys' ? issue.keys.map((key) => [...issue.path, key]) : [issue.path];
      return paths.map((keys) => ({
        offset: offsetOf(document, keys),
        message: `${keys.join('.') || 'the file'}: ${issue.message}`,
      }));
    }),
  );
}

/** A file that was asked for by name must be there. Without the usual one, everything has its default. */
export function loadConfig(path: string, { required }: { required: boolean }): Config {
  let text = '';
  try {
    const stats = statSync(path, { throwIfNoEntry: required });
    if (stats && stats.size > MAX_FILE_BYTES) throw new Error(`it is larger than ${formatBytes(MAX_FILE_BYTES)}`);
    if (stats) text = new TextDecoder().decode(readFileSync(path));
  } catch (error) {
    throw new StockadeError('invalid_argument', `Cannot read the config ${path}: ${StockadeError.from(error).message}`);
  }
  return parseConfig(text, path);
}
