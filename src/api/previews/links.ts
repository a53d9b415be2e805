import type { IncomingMessage } from 'node:http';
import { z } from 'zod';
import type { Caller } from '../../access/caller.ts';
import { isLoopback } from '../../config/serve-section.ts';
import { StockadeError } from '../../core/errors.ts';
import { isoTime } from '../rest-context.ts';
import type { Services } from '../services.ts';
import { LINK_PATH } from './browser.ts';
import { enforcePreview } from './permission.ts';
import type { Site } from './site.ts';

const EVENTS_IN_FULL = 100;

/** A browser reads "//" and "/\" as the start of another host, and skips tabs and line breaks on the way there. */
export const linkPath = z
  .string()
  .max(2000)
  .regex(/^\/(?![/\\])[!-~]*$/, {
    error: 'a path starts with a single "/", and has its spaces and non-ASCII characters percent-encoded',
  });

/** A link that lets one browser in, once. */
export async function makeLink(
  { address, audit }: Services,
  request: IncomingMessage,
  site: Site,
  caller: Caller,
  path?: string,
): Promise<{ url: string; expiresAt: string }> {
  const decision = enforcePreview(site.guarded, site.port, true);
  if (!address.hasPreviewDomain)
    throw new StockadeError('unsupported', 'This server has no preview domain', {
      hint: 'Start it with --preview-domain.',
    });
  const url = new URL(address.urlFor(request));
  url.host = site.hostFor(request);
  // Elsewhere, browsers do not say which page a request comes from.
  if (url.protocol !== 'https:' && !isLoopback(url.hostname)) {
    throw new StockadeError('unsupported', "Over plain HTTP, other pages could use a preview's cookie", {
      hint: 'Serve previews by HTTPS, or under a name that ends in ".localhost".',
    });
  }
  const event = site.event('preview.link', caller.id, `Made a link to ${site.title}`, { decision });
  await audit.recordRepeatable(event, site.id, EVENTS_IN_FULL);
  const { secret, expiresAtMs } = site.issue('link', caller, path);
  return { url: `${url.origin}${LINK_PATH}?link=${secret}`, expiresAt: isoTime(expiresAtMs) };
}
