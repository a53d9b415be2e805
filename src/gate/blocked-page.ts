import type { Duplex } from 'node:stream';
import type { StockadeError } from '../core/errors.ts';
import { closeAfterFlush } from '../core/splice.ts';
import { explanation } from './http-message.ts';
import { rawReply } from './http1-guest.ts';
import type { Passage } from './passage.ts';

/** Browsers say where a request comes from, and ask for an upgrade only when they go to a page. */
function isPartOfPage(head: string): boolean {
  return /^(origin|referer):/im.test(head) && !/^upgrade-insecure-requests:/im.test(head);
}

/**
 * Answers the request that begins with `head`. What a page asks for by itself is cut off and not answered, since any
 * reply would count as a success for some of it.
 */
export function explainRefusal(passage: Passage, client: Duplex, head: Buffer, error: StockadeError): void {
  if (isPartOfPage(head.toString('latin1'))) return void passage.cut();
  const reply = explanation(error);
  // Or the browser would ask for an icon, and be refused again.
  reply.headers.push(['Content-Security-Policy', "img-src 'none'"]);
  closeAfterFlush(client.resume().end(rawReply(reply)));
}
