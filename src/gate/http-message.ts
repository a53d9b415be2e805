import type { OutgoingHttpHeaders } from 'node:http';
import { type Duplex, Readable, type Writable } from 'node:stream';
import { ERROR_TABLE, type StockadeError } from '../core/errors.ts';
import { type Filter, pour, wasCut } from '../core/splice.ts';
import { KiB } from '../core/units.ts';

/** As sent: in order, with the name's own letter case, and one byte to a character. */
export type Header = [name: string, value: string];

export const MAX_HEAD_BYTES = 64 * KiB;
/** Each takes far more memory than its bytes. */
export const MAX_HEADERS = 1000;

export interface Body {
  stream: Readable;
  /** Known once the stream has ended. */
  trailers(): Header[];
  /** Set if its client waits for "100 Continue", and sends that. */
  invite?(): void;
}

/** A request in either version of HTTP. Its headers have a Host, and none that concerns one hop only. */
export interface HttpRequest {
  method: string;
  target: string;
  headers: Header[];
  body: Body | undefined;
  /** The protocol that it asks to switch to. */
  upgrade: string | undefined;
}

export interface HttpReply {
  status: number;
  statusText?: string;
  headers: Header[];
  body: Body | undefined;
  /** After 101. */
  socket?: Duplex;
}

/** Where a body goes. */
export interface BodySink {
  stream: Writable;
  end(trailers: Header[]): void;
}

/** The guest's side of one request. */
export interface Responder {
  /** Fires `close` when the guest has gone, or all has been sent. */
  events: Writable;
  begin(reply: HttpReply): BodySink;
  /** Sends a 101, and gives up the connection. */
  switchProtocols?(reply: HttpReply): Duplex;
  /** Tells a client of HTTP/2 that it may send the request again. */
  decline?(): void;
  /** So that the guest cannot take what it has got for the whole. */
  abort(): void;
}

const HOP_BY_HOP = new Set([
  'connection',
  'keep-alive',
  'proxy-connection',
  'proxy-authorization',
  'transfer-encoding',
  'upgrade',
  'http2-settings',
]);

/** From Node's flat list. */
export function headersOf(raw: string[]): Header[] {
  const headers: Header[] = [];
  for (let index = 0; index < raw.length; index += 2) headers.push([raw[index] as string, raw[index + 1] as string]);
  return headers;
}

/** Leaves out HTTP/2's own fields too. */
export function endToEnd(raw: string[]): Header[] {
  return headersOf(raw).filter(([name]) => name[0] !== ':' && !HOP_BY_HOP.has(name.toLowerCase()));
}

/** `name` is in small letters. */
export function valuesOf(headers: Header[], name: string): string[] {
  return headers
    .filter(([other]) => other.length === name.length && other.toLowerCase() === name)
    .map(([, value]) => value);
}

export function without(headers: Header[], ...names: string[]): Header[] {
  return headers.filter(([name]) => !names.includes(name.toLowerCase()));
}

export function withHeader(headers: Header[], name: string, value: string): Header[] {
  return [...without(headers, name.toLowerCase()), [name, value]];
}

/** For Node's HTTP/1, which decodes a Content-Disposition that follows a length, and throws at a Trailer with no chunks. */
export function flattened(headers: Header[], { chunked }: { chunked: boolean }): string[] {
  const kept = chunked ? headers : without(headers, 'trailer');
  if (!valuesOf(kept, 'content-disposition').some((value) => /[\x80-\xff]/.test(value))) return kept.flat();
  const lengths = kept.filter(([name]) => name.toLowerCase() === 'content-length');
  return [...without(kept, 'content-length'), ...lengths].flat();
}

/** One line for each name, as Node's HTTP/2 wants it and HTTP/1 wants cookies. */
export function merged(headers: Header[]): OutgoingHttpHeaders {
  const all: Record<string, string | string[]> = Object.create(null);
  for (const [given, value] of headers) {
    const name = given.toLowerCase();
    const earlier = all[name];
    if (earlier === undefined) all[name] = value;
    else if (name === 'set-cookie') all[name] = [earlier, value].flat();
    else all[name] = `${earlier}${name === 'cookie' ? ';' : ','} ${value}`;
  }
  return all;
}

export function bodyOf(bytes: Buffer): Body {
  return { stream: Readable.from(bytes.length > 0 ? [bytes] : []), trailers: () => [] };
}

export function ownReply(
  status: number,
  type: string,
  text: string,
  more: Header[] = [],
): HttpReply & { bytes: Buffer } {
  const bytes = Buffer.from(text);
  const headers: Header[] = [
    ['Content-Type', type],
    ['Content-Length', String(bytes.length)],
    ['X-Content-Type-Options', 'nosniff'],
    ...more,
  ];
  return { status, headers, body: bodyOf(bytes), bytes };
}

/** The status line has the gist too, since many clients show no more than that. */
export function explanation({ code, message }: StockadeError): HttpReply & { bytes: Buffer } {
  const reply = ownReply(ERROR_TABLE[code].http, 'text/plain; charset=utf-8', `stockade: ${message}\n`, [
    ['Stockade-Error', code],
  ]);
  return { ...reply, statusText: code === 'denied' ? 'Denied by Stockade' : undefined };
}

/** Resolves with whether the body was whole. If it was not, the sink has not been ended. */
export function relayBody(
  { stream, trailers }: Body,
  sink: BodySink,
  count: (bytes: number) => void,
  filter?: Filter,
): Promise<boolean> {
  return new Promise((resolve) => {
    const write = (bytes: Buffer): void => {
      if (bytes.length > 0 && !sink.stream.destroyed) pour(stream, sink.stream, bytes);
    };
    const resume = (): void => void stream.resume();
    sink.stream.on('drain', resume).once('close', resume);
    stream.on('error', () => {}).once('close', () => resolve(false));
    stream.on('data', (chunk: Buffer) => {
      count(chunk.length);
      write(filter ? filter.push(chunk) : chunk);
    });
    stream.once('end', () => {
      if (wasCut(stream)) return resolve(false);
      if (filter) write(filter.rest());
      try {
        if (!sink.stream.destroyed) sink.end(trailers());
        resolve(true);
      } catch {
        // Trailers that the other version of HTTP cannot carry.
        resolve(false);
      }
    });
    if (stream.destroyed) resolve(false);
    else stream.resume();
  });
}
