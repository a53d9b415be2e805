import type { IncomingMessage, ServerResponse } from 'node:http';
import { StockadeError } from '../../core/errors.ts';

/** On a preview's host, this one path is ours and never the guest's. */
export const LINK_PATH = '/.stockade/enter';

const OWN_PAGE = {
  'Content-Type': 'text/html; charset=utf-8',
  'Content-Security-Policy': "default-src 'none'; frame-ancestors 'none'",
  'Cache-Control': 'no-store',
  'Referrer-Policy': 'no-referrer',
};

/** An empty address is the page's own, so nothing of the request is written into it. */
const CONFIRMATION = `<!doctype html><meta name="viewport" content="width=device-width"><title>Open this preview?</title>
<h1>Open this preview?</h1><p>Another page sent you here. If you expected that, <a href="">continue</a>.`;

/**
 * Previews are one site to a browser, so SameSite does not keep them apart. Browsers send Sec-Fetch-Site with
 * requests, and Origin with WebSockets.
 */
export function isFromElsewhere({ headers }: IncomingMessage, ownOrigin: string): boolean {
  const site = headers['sec-fetch-site'];
  if (site !== undefined) return site !== 'same-origin' && site !== 'none';
  const { origin, referer } = headers;
  return origin === undefined ? referer !== undefined && !referer.startsWith(`${ownOrigin}/`) : origin !== ownOrigin;
}

export const FOREIGN = new StockadeError('denied', "Pages of other origins may not use this preview's cookie");

/** A person who follows a link, or comes back from a sign-in elsewhere, can make the request their own with a click. */
export function offerConfirmation({ method, headers }: IncomingMessage, response: ServerResponse): boolean {
  if (method !== 'GET' || headers['sec-fetch-dest'] !== 'document') return false;
  response.writeHead(403, OWN_PAGE).end(CONFIRMATION);
  return true;
}

/** After a redirect, a request still counts as coming from the page that held the link. After a refresh it does not. */
export function sendInside(response: ServerResponse, setCookie: string, cameFromElsewhere: boolean): void {
  const onward = cameFromElsewhere ? { Refresh: '0; url=/' } : { Location: '/' };
  response.writeHead(cameFromElsewhere ? 200 : 303, { ...OWN_PAGE, ...onward, 'Set-Cookie': setCookie }).end();
}
