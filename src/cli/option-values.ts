import { InvalidArgumentError } from 'commander';
import { StockadeError } from '../core/errors.ts';
import { isSandboxId } from '../core/ids.ts';
import { parseBytes, parseDurationMs } from '../core/units.ts';
import { isSessionId } from './sessions/session-id.ts';

function expected(what: string): never {
  throw new InvalidArgumentError(`Expected ${what}.`);
}

export function parseSize(text: string): number {
  return parseBytes(text) ?? expected('a size with its unit, such as 512MiB');
}

/** A bare number is seconds, as for `timeout` and `sleep`. */
export function parseDuration(text: string): number {
  return parseDurationMs(/^[\d.]+$/.test(text) ? `${text}s` : text) || expected('a duration, such as 30s or 5m');
}

export function parseDrainTimeout(text: string): number {
  const timeoutMs = /^0+(ms|s|m)?$/.test(text) ? 0 : parseDuration(text);
  return timeoutMs <= 86_400_000 ? timeoutMs : expected('a duration of a day at most');
}

/** For what is days as often as not, where a bare number would be a guess. */
export function parsePeriod(text: string): number {
  return parseDurationMs(text) || expected('a duration with its unit, such as 12h or 30d');
}

export function parseNumber(text: string): number {
  return /^(\d{0,15}\.\d+|\d{1,15})$/.test(text) ? Number(text) : expected('a number');
}

export function parseDollars(text: string): number {
  return text === '' ? expected('a number of US dollars, with no "$"') : parseNumber(text.replace(/^\$/, ''));
}

export function parseCount(text: string): number {
  return /^\d{1,15}$/.test(text) ? Number(text) : expected('a whole number');
}

export function parsePort(text: string): number {
  return parseCount(text) <= 65_535 ? Number(text) : expected('a port from 0 to 65535');
}

export function parseSandboxId(text: string): string {
  if (isSandboxId(text)) return text;
  if (isSessionId(text)) {
    throw new StockadeError('not_found', `${text} is the id of a session, not of a sandbox`, {
      hint: '"stockade agent" has logs, stop, cp and inspect for it, and "stockade agent ls" shows its sandbox.',
    });
  }
  throw new StockadeError('not_found', `The sandbox ${text} was not found`, { hint: 'See "stockade ls" for the ids.' });
}

export function collect(value: string, earlier: string[] = []): string[] {
  return [...earlier, value];
}

/** `NAME=value`, or `NAME` alone for its value here. */
export function collectVariable(text: string, earlier: Record<string, string> = {}): Record<string, string> {
  const [name = '', value = process.env[name]] = text.split(/=(.*)/s);
  if (name === '' || typeof value !== 'string') expected('NAME=value, or the name of a variable that is set');
  return { ...earlier, [name]: value };
}
