import { inspect, types } from 'node:util';
import { formatBytes, MiB } from '../../core/units.ts';
import { type Formats, type KernelEvent, MAX_EVENT_BYTES } from '../protocol.ts';

const MAX_RESULT_BYTES = MAX_EVENT_BYTES - MiB;
const MAX_VALUES = 500_000;
const MAX_ERROR_LENGTH = 200_000;

function isData(value: unknown): boolean {
  if (typeof value !== 'object' || value === null || types.isModuleNamespaceObject(value)) return false;
  return Array.isArray(value) || [Object.prototype, null].includes(Object.getPrototypeOf(value));
}

function sayLeftOut(name: string, reason: string): void {
  console.error(`stockade: the result's ${name} is left out: ${reason}. Write it to a file instead.`);
}

/** Undefined for what has a cycle, a BigInt or a getter that throws. */
function jsonOf(root: unknown): string | undefined {
  let values = 0;
  const count = (_: string, value: unknown): unknown => {
    if (++values > MAX_VALUES) throw new RangeError();
    return value;
  };
  try {
    return JSON.stringify(root, count);
  } catch {
    if (values > MAX_VALUES) sayLeftOut('json', `it has more than ${MAX_VALUES.toLocaleString('en')} values`);
    return undefined;
  }
}

export function resultOf(value: unknown): KernelEvent | undefined {
  if (value === undefined) return undefined;
  const text = typeof value === 'string' ? value : inspect(value, { depth: 4 });
  const formats: Formats = {};
  let room = MAX_RESULT_BYTES;
  for (const [name, json] of Object.entries({ text: jsonOf(text), json: isData(value) && jsonOf(value) })) {
    if (!json) continue;
    const bytes = Buffer.byteLength(json);
    if (bytes > room) sayLeftOut(name, `a result may have ${formatBytes(MAX_RESULT_BYTES)}`);
    else {
      room -= bytes;
      Object.assign(formats, { [name]: JSON.parse(json) });
    }
  }
  return Object.keys(formats).length > 0 ? { type: 'result', main: true, formats } : undefined;
}

/** Without the frames of the kernel, and of what it runs cells with. */
export function stackOf(thrown: unknown): string {
  const isOurs = (line: string): boolean => /^\s+at .*(\/kernel-[\w-]+\.cjs|node:vm|node:internal\/timers):/.test(line);
  // The last frame may open the list of the error's properties.
  const lines = inspect(thrown).split('\n');
  return lines.flatMap((line) => (isOurs(line) ? (line.endsWith(' {') ? ['{'] : []) : [line])).join('\n');
}

export function errorOf(thrown: unknown): KernelEvent {
  const isError = types.isNativeError(thrown) || thrown instanceof Error;
  const value = isError ? String(thrown.message) : typeof thrown === 'string' ? thrown : inspect(thrown);
  return {
    type: 'error',
    name: isError ? String(thrown.name) : 'Error',
    value: value.slice(0, MAX_ERROR_LENGTH),
    traceback: stackOf(thrown).slice(0, MAX_ERROR_LENGTH),
  };
}

/** A parser's error, with the line that it is about in place of the parser's stack. */
export function syntaxErrorIn(code: string, filename: string, cause: unknown): unknown {
  const { loc, message } = Object(cause);
  if (!loc) return cause;
  const error = new SyntaxError(message);
  const line = code.split('\n')[loc.line - 1] ?? '';
  return Object.assign(error, { stack: `${line}\n\nSyntaxError: ${message}\n    at ${filename}:${loc.line}` });
}
