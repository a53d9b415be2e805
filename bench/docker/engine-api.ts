import { once } from 'node:events';
import { request as httpRequest, type IncomingMessage } from 'node:http';
import type { Output } from '../side.ts';

const FRAME_HEADER_BYTES = 8;
const STDOUT = 1;

export interface Engine {
  socketPath: string;
  signal: AbortSignal;
}

/** Node's default agent keeps its connections open, as the SDK's does. */
export async function request(engine: Engine, method: string, path: string, body?: object): Promise<Buffer> {
  const sent = httpRequest({ ...engine, method, path, headers: { 'Content-Type': 'application/json' } });
  const [response] = (await once(sent.end(body && JSON.stringify(body)), 'response')) as [IncomingMessage];
  // From here on the reply's stream reports any failure.
  sent.on('error', () => {});
  const reply = Buffer.concat(await response.toArray());
  if ((response.statusCode ?? 500) >= 300) throw new Error(`Docker refused ${method} ${path}: ${reply}`);
  return reply;
}

export async function requestJson<T>(engine: Engine, method: string, path: string, body?: object): Promise<T> {
  return JSON.parse(String(await request(engine, method, path, body))) as T;
}

/** Each frame of an exec's output has the stream's number in its first byte, and its length in the last four of eight. */
export function splitOutput(frames: Buffer): Output {
  const output = { stdout: '', stderr: '' };
  for (let at = 0; at < frames.length; ) {
    const end = at + FRAME_HEADER_BYTES + frames.readUInt32BE(at + 4);
    output[frames[at] === STDOUT ? 'stdout' : 'stderr'] += frames.toString('utf8', at + FRAME_HEADER_BYTES, end);
    at = end;
  }
  return output;
}
