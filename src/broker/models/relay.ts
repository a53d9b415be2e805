import type { IncomingMessage, OutgoingHttpHeaders } from 'node:http';
import { finished } from 'node:stream';
import { StringDecoder } from 'node:string_decoder';
import { createParser, type EventSourceMessage } from 'eventsource-parser';
import { formatBytes, MiB } from '../../core/units.ts';
import type { BrokerCall } from '../broker-call.ts';
import type { Assembly } from './dialect.ts';
import { type Hold, requireRoom } from './intake.ts';
import { isObject, tryParse } from './json.ts';
import type { Line } from './line.ts';

const MAX_REPLY_BYTES = 128 * MiB;
/** How long a provider may take to end its body after the last event, if its connection is to be used again. */
const LINGER_MS = 1000;
const MAX_WAITING_CHARACTERS = 16_384;
const PASSED_HEADERS = /^(content-type|retry-after(-ms)?|x-should-retry|(x-)?request-id|(x|anthropic)-ratelimit-.*)$/;

export function headersOf({ headers }: IncomingMessage, { scrubber }: Line): OutgoingHttpHeaders {
  const passed = Object.entries(headers).filter(([name]) => PASSED_HEADERS.test(name));
  return Object.fromEntries(passed.map(([name, value]) => [name, scrubber.text(String(value))]));
}

/**
 * Gives `take` each chunk with the key masked, until the reply ends or `take` says that it has enough. It listens, and
 * does not iterate: a promise for each token of 500 streams would outlive the young generation, and swell the heap.
 */
function consume(reply: IncomingMessage, line: Line, take: (chunk: Buffer) => boolean): Promise<void> {
  if ((reply.headers['content-encoding'] ?? 'identity') !== 'identity')
    throw line.fault('compressed its reply, though it was asked not to');
  const { push, rest } = line.scrubber.stream();
  let size = 0;
  return new Promise((resolve, reject) => {
    const step = (chunk: Buffer, isLast: boolean): void => {
      try {
        size += chunk.length;
        if (size > MAX_REPLY_BYTES) throw line.fault(`sent more than ${formatBytes(MAX_REPLY_BYTES)}, the limit`);
        if (!take(chunk) && !isLast) return;
        resolve();
      } catch (error) {
        reject(error);
      }
      reply.off('data', onData).off('end', onEnd);
    };
    const onData = (chunk: Buffer): void => step(push(chunk), false);
    const onEnd = (): void => step(rest(), true);
    reply.on('data', onData).once('end', onEnd);
    finished(reply, (error) => error && reject(error));
  });
}

export async function readWhole(reply: IncomingMessage, line: Line, hold: Hold): Promise<Buffer> {
  const chunks: Buffer[] = [];
  await consume(reply, line, (chunk) => {
    requireRoom(hold, chunk.length);
    chunks.push(chunk);
    return false;
  });
  return Buffer.concat(chunks);
}

export function frameOf({ event, data }: EventSourceMessage): string {
  return `${event ? `event: ${event}\n` : ''}data: ${data.replaceAll('\n', '\ndata: ')}\n\n`;
}

/**
 * Passes each event on as soon as it is whole, and throws if the stream stops short. It gives the last events back
 * unsent: a client may act on them at once, so the call is settled first.
 */
export async function relayStream(
  { response, signal }: BrokerCall,
  reply: IncomingMessage,
  line: Line,
  assembly: Assembly,
): Promise<{ last: string; error?: unknown }> {
  let frames = '';
  let isOver = false;
  let error: unknown;
  const onEvent = (message: EventSourceMessage): void => {
    if (isOver) return;
    if (message.data.startsWith('[DONE]')) {
      isOver = true;
      if (assembly.isWhole) frames += frameOf(message);
      return;
    }
    const event = tryParse(message.data);
    const seen = isObject(event) ? assembly.take(event) : event;
    if (seen === event) frames += frameOf(message);
    else if (seen) frames += frameOf({ ...message, data: JSON.stringify(seen) });
    if (isObject(event)) error = event.error || (event.type === 'error' ? event : undefined);
    isOver = assembly.isOver || error !== undefined;
  };
  const parser = createParser({ onEvent, onComment: (comment) => (frames += `: ${comment}\n\n`) });
  const decoder = new StringDecoder();
  // A reply that has all come is no longer tied to the request, which the signal ends.
  signal.addEventListener('abort', () => reply.destroy());
  // Events that come while a write is under way go on together, as each write that waits costs more than its bytes.
  let isWriting = false;
  const flush = (): void => {
    isWriting = !isOver && frames !== '';
    if (!isWriting) return;
    response.write(frames, flush);
    frames = '';
    reply.resume();
  };
  try {
    await consume(reply, line, (chunk) => {
      parser.feed(decoder.write(chunk));
      if (!isWriting) process.nextTick(flush);
      else if (frames.length > MAX_WAITING_CHARACTERS) reply.pause();
      isWriting = true;
      return isOver;
    });
    if (!assembly.isWhole && error === undefined) throw line.fault('ended its stream before the reply was finished');
  } catch (cause) {
    response.write(frames);
    throw cause;
  } finally {
    isOver = true;
  }
  if (!reply.complete) {
    const overdue = setTimeout(() => reply.destroy(), LINGER_MS).unref();
    reply.once('close', () => clearTimeout(overdue));
  }
  reply.resume();
  return { last: frames, error };
}
