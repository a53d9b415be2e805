import type { IncomingMessage } from 'node:http';
import { confined, withoutOurs } from './cookies.ts';

/** Names and values in turn, as in `rawHeaders`. */
type HeaderList = string[];
type Message = Pick<IncomingMessage, 'headers' | 'rawHeaders'>;

/** Of one hop, by RFC 9110. The framing is among them, since it is written anew from what the parser went by. */
const OF_ONE_HOP =
  /^(connection|keep-alive|proxy-.*|te|trailer|transfer-encoding|content-length|upgrade|http2-settings)$/;
const NOT_FOR_GUESTS =
  /^(host|expect|forwarded|x-forwarded-.*|x-real-ip|stockade-deployment|e2b-(traffic-access-token|sandbox-(id|port)))$/;
/** Orders to a reverse proxy, and those that a browser applies to more than the one host, or after the sandbox's end. */
const NOT_FROM_GUESTS =
  /^(x-accel-(?!buffering$).*|x-(lighttpd-)?send-?file2?|x-reproxy-url|clear-site-data|alt-svc|set-cookie2)$/;
/** What a browser or a cache would remember of the API's own origin. */
const NOT_ON_API_ORIGIN =
  /^(set-cookie|strict-transport-security|access-control-.*|service-worker-allowed|nel|report-to|refresh|(.*-)?cache-control|surrogate-control|x-content-type-options)$/;
const API_KEY = /e2b_[0-9a-f]{16}/;

/** How the caller came to be let in. */
export type Door = 'public' | 'token' | 'cookie' | 'api-origin';

const ADDED: Record<Door, HeaderList> = {
  public: [],
  token: ['Cache-Control', 'private'],
  // Siblings are one site, and share the browser's cache.
  cookie: ['Cache-Control', 'private', 'Vary', 'Origin, Sec-Fetch-Site'],
  'api-origin': [
    'Content-Security-Policy',
    'sandbox',
    'X-Content-Type-Options',
    'nosniff',
    'Cache-Control',
    'no-store',
  ],
};

/** `pass` gets the name in small letters, and gives the value to send, if any. */
function endToEnd(
  { headers, rawHeaders }: Message,
  pass: (name: string, value: string) => string | undefined,
): HeaderList {
  const named = new Set(headers.connection?.toLowerCase().split(/[\s,]+/));
  const kept: HeaderList = [];
  for (let index = 0; index < rawHeaders.length; index += 2) {
    const written = rawHeaders[index] as string;
    const name = written.toLowerCase();
    const value = OF_ONE_HOP.test(name) || named.has(name) ? undefined : pass(name, rawHeaders[index + 1] as string);
    if (value !== undefined) kept.push(written, value);
  }
  return kept;
}

/** Our tokens and keys are known by their values, so an app's own Authorization or X-API-Key passes. */
export function headersForGuest(request: Message, tokens: string[]): HeaderList {
  return endToEnd(request, (name, sent) => {
    const value = name === 'cookie' ? withoutOurs(sent) || undefined : sent;
    if (value === undefined || NOT_FOR_GUESTS.test(name)) return undefined;
    return API_KEY.test(value) || tokens.some((token) => value.includes(token)) ? undefined : value;
  });
}

export function headersFromGuest(reply: Message, door: Door): HeaderList {
  const kept = endToEnd(reply, (name, value) => {
    if (NOT_FROM_GUESTS.test(name) || (door === 'api-origin' && NOT_ON_API_ORIGIN.test(name))) return undefined;
    return name === 'set-cookie' ? confined(value) || undefined : value;
  });
  return [...kept, ...ADDED[door]];
}
