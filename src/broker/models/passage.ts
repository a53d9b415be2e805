import type { IncomingMessage } from 'node:http';
import type { StockadeError } from '../../core/errors.ts';
import type { BrokerCall } from '../broker-call.ts';
import type { Exchange } from '../history/exchange.ts';
import type { Assembly } from './dialect.ts';
import { errorBody, sendFailure } from './failure.ts';
import type { Hold } from './intake.ts';
import { isObject, type Json, objectOf, textOf, tryParse } from './json.ts';
import type { Line } from './line.ts';
import { frameOf, headersOf, readWhole, relayStream } from './relay.ts';
import type { Destination } from './routing.ts';

const BAD_GATEWAY = 502;

/** How a call to a provider ended. */
export interface Ending extends Pick<Exchange, 'outcome' | 'status' | 'error'> {
  reply?: Json;
  /** The model finished, so the reply's usage is final. */
  isWhole?: boolean;
  /** The provider cannot have billed for it. */
  isFree?: boolean;
  /** Sends the client the rest. */
  finish(): void;
}

export interface Passage {
  call: BrokerCall;
  destination: Destination;
  line: Line;
  hold: Hold;
  assembly: Assembly | undefined;
}

const messageOf = (error: unknown): string => textOf(objectOf(error).message ?? error) || 'The provider gave an error';

/** Carries a provider's reply to the client, all but its end. It never throws. */
export async function carry(passage: Passage, sent: Promise<IncomingMessage>): Promise<Ending> {
  const { call, line, assembly } = passage;
  let reply: IncomingMessage | undefined;
  try {
    reply = await sent;
    const isStream = reply.statusCode === 200 && /^text\/event-stream/i.test(reply.headers['content-type'] ?? '');
    return await (isStream && assembly ? carryStream(passage, reply, assembly) : carryWhole(passage, reply));
  } catch (cause) {
    reply?.destroy();
    const status = reply?.statusCode;
    const error = line.failure(cause);
    return {
      outcome: line.isConnected ? 'cut' : 'failed',
      status,
      error: call.signal.aborted ? 'The client hung up' : error.message,
      reply: call.response.headersSent ? assembly?.reply() : undefined,
      isFree: !line.isConnected || (status ?? 0) >= 300,
      finish: () => breakOff(passage, error),
    };
  }
}

async function carryStream({ call, line }: Passage, incoming: IncomingMessage, assembly: Assembly): Promise<Ending> {
  const { response } = call;
  response.writeHead(200, { ...headersOf(incoming, line), 'cache-control': 'no-cache' });
  // Where the first event came with the head, they go on in one write.
  if (incoming.readableLength === 0) response.flushHeaders();
  const { last, error: inStream } = await relayStream(call, incoming, line, assembly);
  const reply = assembly.reply();
  const error = inStream ?? reply.error;
  return {
    ...(error ? { outcome: 'failed', error: messageOf(error) } : { outcome: 'complete' }),
    status: 200,
    reply,
    isWhole: assembly.isWhole,
    finish: () => response.end(last),
  };
}

async function carryWhole({ call, line, hold, assembly }: Passage, incoming: IncomingMessage): Promise<Ending> {
  const { statusCode: status = BAD_GATEWAY } = incoming;
  if (status >= 300 && status < 400)
    throw line.fault('answered with a redirect', `Correct providers.${line.name}.url.`);
  const bytes = await readWhole(incoming, line, hold);
  const reply = tryParse(bytes.toString());
  const { error } = objectOf(reply);
  const headers = { ...headersOf(incoming, line), 'content-length': bytes.length };
  const finish = (): unknown => call.response.writeHead(status, headers).end(bytes);
  if (status >= 400) return { outcome: 'failed', status, error: messageOf(error), isFree: true, finish };
  // LM Studio answers a wrong path so. A client would take it for a reply, or for a stream with nothing in it.
  if (error && !objectOf(reply).id) {
    const failed = (): unknown => call.response.writeHead(BAD_GATEWAY, headers).end(bytes);
    return { outcome: 'failed', status, error: messageOf(error), finish: failed };
  }
  if (!isObject(reply) || assembly)
    throw line.fault(`did not answer with ${assembly ? 'a stream' : 'JSON'}`, `Check providers.${line.name}.url.`);
  return { outcome: 'complete', status, reply, isWhole: true, finish };
}

/** A stream gets an error event, and then no last chunk, for the clients that ignore such events. */
function breakOff({ call: { response }, destination }: Passage, error: StockadeError): void {
  const { api } = destination.provider;
  if (response.destroyed) return;
  if (!response.headersSent) return void sendFailure(response, api, error, BAD_GATEWAY);
  const data = JSON.stringify({ type: 'error', code: error.code, message: error.message, ...errorBody(api, error) });
  response.write(frameOf({ event: 'error', data }));
  response.socket?.end();
}
