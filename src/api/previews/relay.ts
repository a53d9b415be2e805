import { type Agent, type IncomingMessage, type ServerResponse, request as send } from 'node:http';
import type { Duplex, Writable } from 'node:stream';
import { noteBulkBytes } from '../../core/bulk-garbage.ts';
import { StockadeError } from '../../core/errors.ts';
import { formatBytes, KiB } from '../../core/units.ts';
import { hasBody, switchProtocols, upgradeOf } from '../upgrades.ts';
import type { Transport } from './guest-agent.ts';
import { type Door, headersFromGuest } from './headers.ts';

const MAX_HEADER_BYTES = 64 * KiB;
const MAX_INTERIM_REPLIES = 16;
/** These have no body unless they say so, and may be sent twice. */
const SAFE_METHODS = new Set(['GET', 'HEAD', 'OPTIONS']);
/** Writing this sends the headers, and unlike `flushHeaders` keeps their bytes. */
const NOTHING = Buffer.alloc(0);

export interface Hop {
  agent: Agent;
  transport: Transport;
  port: number;
  /** All but those of the framing and the connection. */
  headers: string[];
  door: Door;
}

/** It comes last: once Node has seen a length, it re-encodes Content-Disposition. */
function framingOf(request: IncomingMessage): string[] {
  const { 'transfer-encoding': coding, 'content-length': length } = request.headers;
  const upgrade = upgradeOf(request);
  if (upgrade) return ['Connection', 'Upgrade', 'Upgrade', upgrade];
  if (coding) return ['Transfer-Encoding', coding];
  return length === undefined && SAFE_METHODS.has(request.method as string) ? [] : ['Content-Length', length ?? '0'];
}

function badReply({ port, transport }: Hop, cause: NodeJS.ErrnoException): StockadeError {
  if (cause instanceof StockadeError) return cause;
  const overflowed = cause.code === 'HPE_HEADER_OVERFLOW';
  const why = overflowed ? `its headers pass ${formatBytes(MAX_HEADER_BYTES)}` : (cause.code ?? cause.message);
  const protocol = transport === 'tls' ? 'HTTPS' : 'HTTP';
  return new StockadeError('sandbox_gone', `Port ${port} of the sandbox gave no valid ${protocol} reply (${why})`);
}

function carry(body: IncomingMessage, to: Writable): void {
  body.on('data', (chunk: Buffer) => noteBulkBytes(chunk.length)).pipe(to);
}

function passReply(reply: IncomingMessage, response: ServerResponse, door: Door): void {
  const status = reply.statusCode ?? 0;
  if (status < 200) throw new Error(`status ${status}`);
  // Clients differ on whether a 204 with a length has a body.
  const length = status === 204 ? undefined : reply.headers['content-length'];
  response.writeHead(status, [...headersFromGuest(reply, door), ...(length ? ['Content-Length', length] : [])]);
  // A stream's first event may be long in coming.
  if (length === undefined) response.write(NOTHING);
  carry(reply, response);
}

/** Carries one request to the guest and its reply back. It settles when the client's side has closed, or on a failure. */
export function relay(request: IncomingMessage, response: ServerResponse, hop: Hop, mayRetry = true): Promise<void> {
  return new Promise((resolve, reject) => {
    const { method = '', url: path } = request;
    const { agent, transport: host, port, door } = hop;
    const headers = [...hop.headers, ...framingOf(request)];
    const outgoing = send({ agent, host, port, method, path, headers, maxHeaderSize: MAX_HEADER_BYTES });
    let reply: IncomingMessage | undefined;
    let interimReplies = 0;
    let isOver = false;
    const end = (): void => {
      isOver = true;
      response.off('close', closed);
      if (!reply?.complete || !outgoing.writableFinished || !response.writableFinished) outgoing.destroy();
      // A guest may answer before it has read all, and the client may read nothing until it has sent all.
      request.unpipe(outgoing).resume();
    };
    const closed = (): void => resolve(end());
    const fail = (cause: Error): void => {
      if (isOver) return;
      end();
      // The guest may have closed an idle connection just as it was taken.
      const isStale = outgoing.reusedSocket && !reply && SAFE_METHODS.has(method) && !hasBody(request);
      if (isStale && mayRetry) resolve(relay(request, response, hop, false));
      else reject(badReply(hop, cause));
    };
    response.once('close', closed);
    outgoing.on('error', (error) => reply?.complete || fail(error));
    outgoing.on('information', () => ++interimReplies > MAX_INTERIM_REPLIES && fail(new Error('endless 1xx')));
    outgoing.once('close', () => reply || fail(new Error('it hung up')));
    outgoing.once('response', (received) => {
      reply = received.on('error', fail);
      try {
        if (!isOver) passReply(reply, response, door);
      } catch (error) {
        fail(error as Error);
      }
    });
    if (upgradeOf(request)) {
      outgoing.once('upgrade', (received, guest: Duplex, head) => {
        reply = received;
        const protocol = received.headers.upgrade ?? '';
        if (isOver || protocol.toLowerCase() !== upgradeOf(request)?.toLowerCase()) {
          guest.destroy();
          return fail(new Error('it switched to a protocol that was not asked for'));
        }
        response.off('close', closed).once('close', resolve);
        if (head.length > 0) guest.unshift(head);
        switchProtocols(request, response, ['Upgrade', protocol, ...headersFromGuest(received, door)], guest);
      });
    }
    if (!hasBody(request)) return void outgoing.end();
    outgoing.write(NOTHING);
    carry(request, outgoing);
  });
}
