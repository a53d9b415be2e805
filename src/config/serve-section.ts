import { isIP } from 'node:net';
import { z } from 'zod';
import { formatEndpoint, type Host, isAddress, isWildcard, parseEndpoint, parseHost } from '../core/hostname.ts';
import type { Sensitive } from '../core/sensitive.ts';
import { section } from '../policy/schema.ts';
import { certificates } from './certificates.ts';
import type { Surroundings } from './config-files.ts';
import { parsedText } from './parsed-text.ts';

export interface Place {
  host: Host;
  port?: number;
}

function readPlace(text: string): Place | undefined {
  const host = parseHost(text);
  return host ? { host } : parseEndpoint(text);
}

function readListen(text: string): Place | undefined {
  const place = readPlace(text.replace(/^localhost(?=:|$)/i, '127.0.0.1'));
  return place && isAddress(place.host) ? place : undefined;
}

function readOrigin(text: string): string | undefined {
  const url = /^https?:\/\//i.test(text) && URL.canParse(text) && new URL(text);
  const host = url && url.href === `${url.origin}/` && parseHost(url.hostname);
  if (!host || isWildcard(host) || url.port === '0') return undefined;
  return `${url.protocol}//${formatEndpoint({ host, port: Number(url.port) }, 0)}`;
}

function readDomain(text: string): Place | undefined {
  const place = readPlace(text.replace(/^\*?\./, ''));
  return place && !isAddress(place.host) ? place : undefined;
}

function readRange(text: string): { address: string; bits: number } | undefined {
  const [, address = '', digits] = /^([^/]*)(?:\/(\d{1,3}))?$/.exec(text) ?? [];
  const most = isIP(address) === 4 ? 32 : 128;
  const bits = Number(digits ?? most);
  return isIP(address) && bits <= most ? { address, bits } : undefined;
}

const PROXIES = 'true, or the addresses or ranges of the proxies, such as 10.0.0.0/24';

/** Each key is also a flag of `stockade serve`, so what depends on several is checked later, by `settleServing`. */
export const serveSection = ({ file }: Surroundings) =>
  section({
    listen: parsedText(readListen, 'an address of this machine, such as 0.0.0.0 or 10.0.0.5:7373').optional(),
    publicUrl: parsedText(readOrigin, 'a URL with no path, such as https://stockade.example.com').optional(),
    previewDomain: parsedText(readDomain, 'a domain, such as previews.example.net').optional(),
    tlsCert: file
      .pipe(certificates)
      .transform((chain) => chain.join(''))
      .optional(),
    tlsKey: file.transform((sensitive): Sensitive => ({ sensitive })).optional(),
    behindProxy: z
      .preprocess(
        (input) => (typeof input === 'string' ? input.split(',') : input),
        z.union([z.boolean(), z.array(parsedText(readRange, PROXIES)).min(1)], { error: `expected ${PROXIES}` }),
      )
      .optional(),
  });

export type ServeSettings = z.output<ReturnType<typeof serveSection>>;

export const DEFAULT_LISTEN = '127.0.0.1' as Host;
/** Node accepts no certificate for `*.localhost` itself. */
export const LOOPBACK_PREVIEW_DOMAIN = 'sbx.localhost';

export const hostOfUrl = (url: string): Host => parseHost(new URL(url).hostname) as Host;

export const isWithin = (host: string, domain: string): boolean => host === domain || host.endsWith(`.${domain}`);

/** For a name, or an address in its canonical spelling. */
export function isLoopback(host: string): boolean {
  return /^(::ffff:)?127(\.\d+){3}$|^::1$/.test(host) || isWithin(host, 'localhost');
}
