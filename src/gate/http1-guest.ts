import { createServer, IncomingMessage, type OutgoingMessage, ServerResponse, STATUS_CODES } from 'node:http';
import type { Socket } from 'node:net';
import type { Duplex } from 'node:stream';
import { closeAfterFlush } from '../core/splice.ts';
import type { Conversation } from './conversation.ts';
import {
  type BodySink,
  endToEnd,
  explanation,
  flattened,
  type HttpReply,
  type HttpRequest,
  headersOf,
  MAX_HEAD_BYTES,
  MAX_HEADERS,
  type Responder,
  valuesOf,
} from './http-message.ts';
import { violation } from './refusal.ts';

/** apt sends ten requests ahead. */
const MAX_PIPELINED = { requests: 128, headers: 2048, bytes: 2 * MAX_HEAD_BYTES };
/** An end that comes this soon after a request is a client that has no more to say. A later one has hung up. */
const HALF_CLOSE_MS = 250;

/** An offer of HTTP/2 in clear is passed over, since the gate could not read what followed. */
class GuestMessage extends IncomingMessage {
  declare asksUpgrade: boolean;

  get upgrade(): boolean {
    return this.asksUpgrade && !/h2|http|tls/i.test(this.headers.upgrade ?? '');
  }

  set upgrade(asked: boolean) {
    this.asksUpgrade = asked;
  }
}

/** For when the connection is not, or no longer, in the hands of the parser. */
export function rawReply({
  status,
  statusText = STATUS_CODES[status],
  headers,
  bytes,
}: HttpReply & { bytes: Buffer }): Buffer {
  const lines = [
    `HTTP/1.1 ${status} ${statusText}`,
    ...headers.map((header) => header.join(': ')),
    'Connection: close',
  ];
  return Buffer.concat([Buffer.from(`${lines.join('\r\n')}\r\n\r\n`), bytes]);
}

export function http1Sink(stream: OutgoingMessage): BodySink {
  return {
    stream,
    end(trailers) {
      if (trailers.length > 0) stream.addTrailers(trailers);
      stream.end();
    },
  };
}

function requestOf(message: GuestMessage, conversation: Conversation, invite?: () => void): HttpRequest {
  const { method = '', url: target = '', rawHeaders, headers: parsed, httpVersion } = message;
  const { 'transfer-encoding': coding, 'content-length': length } = parsed;
  if (rawHeaders.length > 2 * MAX_HEADERS) throw violation(`it has more than ${MAX_HEADERS} headers`);
  if (!httpVersion.startsWith('1.')) throw violation(`it is in HTTP/${httpVersion}`);
  if (coding !== undefined && (coding.toLowerCase() !== 'chunked' || httpVersion === '1.0'))
    throw violation('the length of its body can be read in more than one way');
  const hasBody = coding !== undefined || Number(length) > 0;
  const upgrade = message.upgrade ? parsed.upgrade : undefined;
  if (upgrade && hasBody) throw violation('it asks for an upgrade, and has a body');
  const headers = endToEnd(rawHeaders);
  if (valuesOf(headers, 'host').length === 0) headers.unshift(['Host', conversation.authority]);
  const body = hasBody ? { stream: message, trailers: () => headersOf(message.rawTrailers), invite } : undefined;
  return { method, target, headers, body, upgrade };
}

function responderOf(response: ServerResponse, socket: Duplex, conversation: Conversation): Responder {
  const writeHead = ({ status, statusText, headers }: HttpReply): void => {
    response.sendDate = false;
    const hasBody = response.req.method !== 'HEAD' && status >= 200 && status !== 204 && status !== 304;
    const chunked = hasBody && response.useChunkedEncodingByDefault && valuesOf(headers, 'content-length').length === 0;
    response.writeHead(status, statusText, flattened(headers, { chunked }));
  };
  return {
    events: response,
    begin(reply) {
      writeHead(reply);
      // A stream's first bytes may be long in coming. Otherwise the head leaves with them.
      if (reply.body?.stream.readableLength === 0) response.flushHeaders();
      return http1Sink(response);
    },
    switchProtocols(reply) {
      writeHead(reply);
      response.flushHeaders();
      response.detachSocket(socket as Socket);
      return socket;
    },
    abort: () => conversation.passage.cut(),
  };
}

/** Reads a guest's HTTP/1 with Node's strict parser. Requests are taken one at a time, in order. */
export function serveHttp1(socket: Duplex, conversation: Conversation): void {
  const { passage } = conversation;
  const options = {
    IncomingMessage: GuestMessage,
    maxHeaderSize: MAX_HEAD_BYTES,
    requireHostHeader: false,
    keepAliveTimeout: 0,
  };
  // Past its count Node leaves headers out in silence, so it keeps enough to show that there were too many.
  const server = Object.assign(createServer(options), { httpAllowHalfOpen: true, maxHeadersCount: MAX_HEADERS + 1 });
  let queue = Promise.resolve();
  let waiting = 0;
  const ahead = { headers: 0, bytes: 0 };
  let lastAt = 0;
  let broken = false;
  const refuse = (what: string): void => {
    if (broken) return;
    broken = true;
    const inMidRequest = waiting > 0;
    void passage.report(violation(what)).then((error) => {
      if (inMidRequest || !socket.writable) passage.cut();
      else closeAfterFlush(socket.end(rawReply(explanation(error))));
    });
  };
  const enqueue = (message: GuestMessage, respond: () => ServerResponse, invite?: () => void): void => {
    const { rawHeaders, url = '' } = message;
    const bytes = rawHeaders.reduce((sum, text) => sum + text.length, url.length);
    const count = (sign: number): void => {
      ahead.headers += (sign * rawHeaders.length) / 2;
      ahead.bytes += sign * bytes;
    };
    count(1);
    const tooMuch = ahead.headers > MAX_PIPELINED.headers || ahead.bytes > MAX_PIPELINED.bytes;
    if (broken || ++waiting > MAX_PIPELINED.requests || tooMuch) return void refuse('it sent too many requests ahead');
    lastAt = performance.now();
    queue = queue
      .then(async () => {
        count(-1);
        if (socket.destroyed) return;
        const response = respond();
        const closed = new Promise((resolve) => response.once('close', resolve));
        await conversation.handle(
          () => requestOf(message, conversation, invite),
          responderOf(response, socket, conversation),
        );
        if (message.upgrade) return void waiting--;
        await closed;
        waiting--;
      })
      .catch(() => passage.cut());
  };
  server.on('request', (message, response) => enqueue(message, () => response));
  server.on('checkContinue', (message, response) =>
    enqueue(
      message,
      () => response,
      () => response.writeContinue(),
    ),
  );
  server.on('upgrade', (message: GuestMessage, _socket, head: Buffer) => {
    socket.pause().unshift(head);
    enqueue(message, () => {
      const response = Object.assign(new ServerResponse(message), { shouldKeepAlive: false });
      response.assignSocket(socket as Socket);
      // The server has let go of the socket, and no longer passes this on.
      socket.on('drain', () => response.emit('drain'));
      return response.once('finish', () => closeAfterFlush(socket));
    });
  });
  server.on('connect', () => refuse('it asks for a tunnel, with CONNECT'));
  server.on('clientError', ({ code = '', reason }: NodeJS.ErrnoException & { reason?: string }) => {
    if (code.startsWith('HPE_') && code !== 'HPE_INVALID_EOF_STATE') refuse(`it is not valid HTTP (${reason})`);
    else passage.cut();
  });
  socket.once('end', () => waiting > 0 && performance.now() - lastAt > HALF_CLOSE_MS && passage.cut());
  // A head that leaves by itself is written in the socket's own encoding.
  server.emit('connection', socket.setDefaultEncoding('latin1'));
  socket.resume();
}
