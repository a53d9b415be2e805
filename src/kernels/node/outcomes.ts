import { inspect, types } from 'node:util';
import { type Formats, type KernelEvent, MAX_EVENT_BYTES } from '../protocol.ts';

const MAX_ERROR_LENGTH = 200_000;

function isData(value: unknown): boolean {
  if (typeof value !== 'object' || value === null || types.isModuleNamespaceObject(value)) return false;
  return Array.isArray(value) || [Object.prototype, null].includes(Object.getPrototypeOf(value));
}

/** Undefined for what has a cycle, a BigInt or a getter that throws. */
function jsonOf(value: unknown): string | undefined {
  try {
    return JSON.stringify(value);
  } catch {
    return undefined;
  }
}

export function resultOf(value: unknown): KernelEvent {
  const text = typeof value === 'string' ? value : inspect(value, { depth: 4 });
  const formats: Formats = {};
  let room = MAX_EVENT_BYTES - 100;
  for (const [name, json] of Object.entries({ text: jsonOf(text), json: isData(value) && jsonOf(value) })) {
    if (!json) continue;
    const bytes = Buffer.byteLength(json);
    if (bytes > room) {
      console.error(`stockade: the result's ${name} is left out: it is too large. Write it to a file instead.`);
      continue;
    }
    room -= bytes;
    Object.assign(formats, { [name]: JSON.parse(json) });
  }
  return { type: 'result', main: true, formats };
}

/** Without the frames of the kernel, and of what it runs cells with. */
export function stackOf(thrown: unknown): string {
  const isOurs = (line: string): boolean => /^\s+at .*(\/kernel-[\w-]+\.cjs|node:vm):/.test(line);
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
  return Object.assign(error, { stack: `${filename}:${loc.line}\n${line}\n\nSyntaxError: ${message}` });
}
