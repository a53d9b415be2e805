import { pipeline, type Transform } from 'node:stream';
import { createBrotliDecompress, createUnzip } from 'node:zlib';
import { StockadeError } from '../core/errors.ts';
import { type Header, type HttpReply, type HttpRequest, valuesOf, withHeader, without } from './http-message.ts';
import type { Scrubber } from './scrubber.ts';

const DECODERS = new Map<string, () => Transform>([
  ['gzip', createUnzip],
  ['x-gzip', createUnzip],
  ['deflate', createUnzip],
  ['br', createBrotliDecompress],
]);

const codingOf = (text: string): string => (text.split(';')[0] as string).trim().toLowerCase();
const isReadable = (text: string): boolean => codingOf(text) === 'identity' || DECODERS.has(codingOf(text));

/** Takes out of a request the offers under which its reply could not be searched for a secret. */
export function askingReadable(headers: Header[]): Header[] {
  const offered = valuesOf(headers, 'accept-encoding').flatMap((value) => value.split(','));
  // gRPC needs `TE: trailers`. Any other value offers a coding.
  const offersCoding = valuesOf(headers, 'te').some((value) => codingOf(value) !== 'trailers' || value.includes(','));
  const plain = without(headers, 'sec-websocket-extensions', ...(offersCoding ? ['te'] : []));
  if (offered.every(isReadable)) return plain;
  return withHeader(plain, 'Accept-Encoding', offered.filter(isReadable).join(',').trim() || 'identity');
}

/** Masks a reply's head and trailers, and unpacks its body so that it can be masked too. */
export function scrubbed(reply: HttpReply, { method }: HttpRequest, scrubber: Scrubber): HttpReply {
  const mask = (headers: Header[]): Header[] =>
    headers.map(([name, value]) => [scrubber.text(name), scrubber.text(value)]);
  const { status, statusText, body } = reply;
  const head = { status, statusText: statusText && scrubber.text(statusText), headers: mask(reply.headers) };
  if (!body) return { ...head, body };
  const trailers = (): Header[] => mask(body.trailers());
  const coding = valuesOf(reply.headers, 'content-encoding').join(',').trim().toLowerCase();
  const isEmpty =
    method === 'HEAD' || status === 204 || status === 304 || valuesOf(reply.headers, 'content-length')[0] === '0';
  if (isEmpty || coding === '' || coding === 'identity') return { ...head, body: { stream: body.stream, trailers } };
  // It can fail when the guest has gone and nothing reads it, and `pipeline` leaves no listener on its last stream.
  const decoder = DECODERS.get(coding)?.().on('error', () => {});
  if (!decoder)
    throw new StockadeError('sandbox_gone', 'The reply is in an encoding that the gate cannot search for secrets');
  const headers = without(head.headers, 'content-encoding', 'content-length');
  return { ...head, headers, body: { stream: pipeline(body.stream, decoder, () => {}), trailers } };
}
