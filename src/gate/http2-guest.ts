import {
  constants,
  createServer,
  type Http2Stream,
  type IncomingHttpHeaders,
  type ServerHttp2Stream,
} from 'node:http2';
import type { Duplex } from 'node:stream';
import { abort } from '../core/splice.ts';
import { KiB } from '../core/units.ts';
import type { Conversation } from './conversation.ts';
import {
  type Body,
  type BodySink,
  endToEnd,
  type Header,
  type HttpRequest,
  headersOf,
  MAX_HEAD_BYTES,
  merged,
  type Responder,
  valuesOf,
  without,
} from './http-message.ts';
import { violation } from './refusal.ts';

const OPTIONS = {
  settings: { maxConcurrentStreams: 100, maxHeaderListSize: MAX_HEAD_BYTES, initialWindowSize: 128 * KiB },
  maxHeaderListPairs: 1000,
  maxSessionMemory: 64,
};

export function http2Body(stream: Http2Stream, flags: number): Body | undefined {
  if (flags & constants.NGHTTP2_FLAG_END_STREAM) return undefined;
  let trailers: Header[] = [];
  stream.once('trailers', (_headers, _flags, raw?: string[]) => (trailers = headersOf(raw ?? [])));
  return { stream, trailers: () => trailers };
}

/** For a stream that was opened with `waitForTrailers`, or has no body. */
export function http2Sink(stream: Http2Stream): BodySink {
  return {
    stream,
    end(trailers) {
      const send = (): void => {
        try {
          stream.sendTrailers(merged(trailers));
        } catch {
          abort(stream);
        }
      };
      stream.once('wantTrailers', send).end();
    },
  };
}

function requestOf(fields: IncomingHttpHeaders, raw: string[], body: Body | undefined): HttpRequest {
  const { ':method': method = '', ':path': target = '', ':authority': authority = fields.host, cookie } = fields;
  const rest = endToEnd(raw);
  if (!authority || valuesOf(rest, 'host').some((host) => host !== authority)) throw violation('it must name one host');
  const headers: Header[] = [['host', authority], ...without(rest, 'host', 'cookie')];
  if (cookie !== undefined) headers.push(['cookie', cookie]);
  return { method, target, headers, body: fields['content-length'] === '0' ? undefined : body, upgrade: undefined };
}

function responderOf(stream: ServerHttp2Stream): Responder {
  return {
    events: stream,
    begin({ status, headers, body }) {
      const options = { endStream: !body, waitForTrailers: Boolean(body), sendDate: false };
      stream.respond({ ...merged(without(headers, 'te')), ':status': status }, options);
      return http2Sink(stream);
    },
    decline: () => stream.close(constants.NGHTTP2_REFUSED_STREAM),
    abort: () => stream.closed || abort(stream),
  };
}

export function serveHttp2(socket: Duplex, conversation: Conversation): void {
  const { passage } = conversation;
  const server = createServer(OPTIONS);
  server.on('session', (session) => session.once('close', () => socket.destroy()));
  server.on('sessionError', ({ code }: NodeJS.ErrnoException) => {
    if (code === 'ERR_HTTP2_ERROR') void passage.report(violation('it is not valid HTTP/2'));
  });
  server.on('stream', (stream: ServerHttp2Stream, fields: IncomingHttpHeaders, flags: number, raw: string[] = []) => {
    const body = http2Body(
      stream.on('error', () => {}),
      flags,
    );
    void conversation
      .handle(() => requestOf(fields, raw, body), responderOf(stream), { http2: true })
      .then(() => stream.destroyed || stream.once('close', passage.gate.unreadReplies.take()))
      .catch(() => abort(stream));
  });
  // HTTP/2 has no half-closed connection: a client that stops sending has gone. After a fault of the protocol Node
  // stops reading, and would never see that.
  const gone = (): void => void socket.destroy();
  void passage.guest.saidAll.then(gone);
  socket.once('end', gone);
  server.emit('connection', socket);
}
