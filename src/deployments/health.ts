import { once } from 'node:events';
import { type IncomingMessage, request } from 'node:http';
import type { Duplex } from 'node:stream';
import { within } from '../core/time-limit.ts';
import type { Guests } from '../sandboxes/guests.ts';
import type { Sandbox } from '../sandboxes/sandbox.ts';
import type { VersionDraft } from './deployment-record.ts';

/** A short interval is no reason to take a busy program for hung. */
const MIN_PATIENCE_MS = 1000;
const GOODBYE_MS = 200;

/** Gives what is wrong, if anything is. It is not recorded, and wakes nothing. */
export async function checkHealth(
  guests: Guests,
  sandbox: Sandbox,
  { port, health }: VersionDraft,
  patienceMs = Math.max(health.intervalMs, MIN_PATIENCE_MS),
): Promise<string | undefined> {
  const over = new AbortController();
  let stream: Duplex | undefined;
  const check = async (): Promise<string | undefined> => {
    const visit = { sandbox, actor: undefined, signal: over.signal, wakesNothing: true } as const;
    stream = await guests.dial(visit, port).catch(() => undefined);
    if (!stream) return `nothing answers on port ${port}`;
    stream.on('error', () => {});
    if (health.path !== undefined) return get(stream, port, health.path);
    stream.end().resume();
    return undefined;
  };
  const failure = await within(patienceMs, `the answer on port ${port}`, check()).catch(
    ({ message }: Error) => message,
  );
  // A program whose connection is reset may log that as a fault of its own, so it gets a moment to close it.
  if (stream) setTimeout(() => over.abort(), GOODBYE_MS).unref();
  else over.abort();
  return failure;
}

async function get(stream: Duplex, port: number, path: string): Promise<string | undefined> {
  const headers = { Host: `localhost:${port}`, 'User-Agent': 'stockade-health', Connection: 'close' };
  const outgoing = request({ path, headers, createConnection: () => stream }).on('error', () => {});
  try {
    const [reply] = (await once(outgoing.end(), 'response')) as [IncomingMessage];
    const { statusCode: status = 0 } = reply.on('error', () => {}).resume();
    return status >= 200 && status < 400 ? undefined : `GET ${path} gave ${status}`;
  } catch {
    return `GET ${path} got no valid HTTP reply`;
  }
}
