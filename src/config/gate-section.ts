import { formatEndpoint, isAddress, parseEndpoint, parseHost } from '../core/hostname.ts';
import { userInfoOf } from '../core/user-info.ts';
import type { GateSettings, UpstreamProxy } from '../policy/gate-settings.ts';
import { section } from '../policy/schema.ts';
import { certificates } from './certificates.ts';
import type { Surroundings } from './config-files.ts';
import { listOf, parsedText } from './parsed-text.ts';

const PROXY_FORMS = 'an address such as http://user:password@proxy:3128, with http, https or socks5';
const PROXY_PORTS = { http: 80, https: 443, socks5: 1080 };

/** As curl reads it: with no scheme it is HTTP. The proxy is always given names, which is what `socks5h` asks for. */
function parseProxy(text: string): UpstreamProxy | undefined {
  const url = URL.parse(text.includes('://') ? text : `http://${text}`);
  const protocol = /^(https?|socks5)h?:$/.exec(url?.protocol ?? '')?.[1] as UpstreamProxy['protocol'] | undefined;
  if (!url || !protocol || url.pathname.length > 1 || url.search || url.hash) return undefined;
  const endpoint = parseEndpoint(url.host, PROXY_PORTS[protocol]);
  const login = userInfoOf(url);
  return endpoint && { protocol, ...endpoint, ...(login && { login: { sensitive: login } }) };
}

function parseBypass(text: string): string | undefined {
  if (text === '*') return text;
  const [, name = '', bits] = /^(?:\*?\.)?(.*?)(?:\/(\d{1,3}))?$/.exec(text) ?? [];
  const host = parseHost(name);
  if (!host || bits === undefined) return host;
  return isAddress(host) && Number(bits) <= (host.includes(':') ? 128 : 32) ? `${host}/${Number(bits)}` : undefined;
}

function parseResolver(text: string): string | undefined {
  const bare = parseHost(text);
  const endpoint = bare ? { host: bare, port: 53 } : parseEndpoint(text);
  if (!endpoint || !isAddress(endpoint.host)) return undefined;
  return endpoint.port === 53 ? endpoint.host : formatEndpoint(endpoint);
}

export const gateSection = ({ env }: Surroundings) =>
  section({
    proxy: parsedText(
      (text) => (/^none$/i.test(text) ? ('none' as const) : parseProxy(text)),
      `none, or ${PROXY_FORMS}`,
    ).nullish(),
    noProxy: listOf(parsedText(parseBypass, 'a name, an address, a range or "*"'), '[corp.example, 10.0.0.0/8]'),
    resolvers: listOf(parsedText(parseResolver, 'an IP address, with or without a port'), '[10.0.0.53]'),
  }).transform(({ proxy: named, noProxy, resolvers }, context): Omit<GateSettings, 'trust'> => {
    const inherited = named ? '' : (env.https_proxy || env.HTTPS_PROXY || '').trim();
    const proxy = inherited ? parseProxy(inherited) : named === 'none' ? undefined : (named ?? undefined);
    // To go round a proxy that cannot be understood would be a fall back to something weaker.
    if (inherited && !proxy) {
      const message = `it defaults to the variable https_proxy, which is not ${PROXY_FORMS}. Correct that, or set this key; "none" means no proxy`;
      context.addIssue({ code: 'custom', path: ['proxy'], message });
    }
    const bypassed = ((proxy && (env.no_proxy || env.NO_PROXY)) || '')
      .split(/[\s,]+/)
      .flatMap((entry) => parseBypass(entry) ?? parseBypass(entry.replace(/:\d+$/, '')) ?? []);
    return { ...(proxy && { proxy }), noProxy: noProxy ?? bypassed, resolvers: resolvers ?? [] };
  });

export const trustSection = ({ file }: Surroundings) =>
  listOf(file.pipe(certificates), '[./internal-ca.pem]').transform((files) => files?.flat() ?? []);
