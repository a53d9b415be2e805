import type { IncomingMessage, ServerResponse } from 'node:http';
import { html } from 'hono/html';
import { StockadeError } from '../../core/errors.ts';

/** On a preview's host, this one path is ours and never the guest's. */
export const LINK_PATH = '/.stockade/enter';

const OWN_PAGE = {
  'Content-Type': 'text/html; charset=utf-8',
  'Content-Security-Policy': "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'",
  'Cache-Control': 'no-store',
  'Referrer-Policy': 'no-referrer',
};

const STYLE = 'font: 1.1rem/1.5 system-ui, sans-serif; max-width: 42rem; margin: 15vh auto; padding: 0 1rem';

/** An empty address is the page's own, so nothing of the request is written into it. */
const CONFIRMATION = html`Another page sent you here. If you expected that, <a href="">continue</a>.`;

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

/** Browsers send Sec-Fetch-Dest only by HTTPS and to localhost. Elsewhere, only a navigation puts HTML first. */
export function isNavigation({ method, headers }: IncomingMessage): boolean {
  const destination = headers['sec-fetch-dest'];
  return method === 'GET' && (destination ? destination === 'document' : /^text\/html\b/.test(headers.accept ?? ''));
}

function sendPage(response: ServerResponse, status: number, title: string, text: unknown): void {
  const page = html`<!doctype html><html lang="en"><meta name="viewport" content="width=device-width">
<meta name="color-scheme" content="light dark"><title>${title}</title><body style="${STYLE}"><h1>${title}</h1><p>${text}`;
  response.writeHead(status, OWN_PAGE).end(String(page));
}

function withCommandsMarked(message: string): unknown[] {
  const marked = (command: string) => html`<code style="display: inline-block; user-select: all">${command}</code>`;
  return message.split(/"(stockade [^"]*)"/).map((part, index) => (index % 2 ? marked(part) : part));
}

/** A refusal, for a person. */
export function showRefusal(response: ServerResponse, status: number, error: StockadeError): void {
  const title = error.code === 'denied' ? 'This preview is private' : 'This preview is not available';
  // One who follows a link, or comes back from a sign-in elsewhere, can make the request their own with a click.
  if (error === FOREIGN) sendPage(response, status, 'Open this preview?', CONFIRMATION);
  else sendPage(response, status, title, withCommandsMarked(error.message));
}

/** After a redirect, a request still counts as coming from the page that held the link. After a refresh it does not. */
export function sendInside(response: ServerResponse, setCookie: string, cameFromElsewhere: boolean, path = '/'): void {
  const onward = cameFromElsewhere ? { Refresh: `0; url=${path}` } : { Location: path };
  response.writeHead(cameFromElsewhere ? 200 : 303, { ...OWN_PAGE, ...onward, 'Set-Cookie': setCookie }).end();
}
