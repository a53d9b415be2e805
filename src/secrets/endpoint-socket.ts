import { once } from 'node:events';
import { connect, type Socket } from 'node:net';
import { checkServerIdentity, connect as connectTls } from 'node:tls';
import { type Endpoint, type Host, isAddress, parseEndpoint } from '../core/hostname.ts';
import type { Dialer } from '../gate/dialer.ts';
import { passThrough } from '../gate/proxy-handshake.ts';

const isLoopback = (host: Host): boolean => /^(localhost|127(\.\d+){3}|::1)$/.test(host);

/** Undefined unless a client's secret may be sent there: over TLS, or on loopback. */
export function tokenEndpointOf(text: string): (Endpoint & { tls: boolean }) | undefined {
  const url = URL.canParse(text) ? new URL(text) : undefined;
  if (!url || url.username || url.password || !/^https?:$/.test(url.protocol)) return undefined;
  const tls = url.protocol === 'https:';
  const endpoint = parseEndpoint(url.host, tls ? 443 : 80);
  return endpoint && (tls || isLoopback(endpoint.host)) ? { ...endpoint, tls } : undefined;
}

/** With the gate's proxy and trust. The signal closes all that was opened, also after this has resolved. */
export async function connectToEndpoint(url: string, dialer: Dialer, signal: AbortSignal): Promise<Socket> {
  const target = tokenEndpointOf(url) as Endpoint & { tls: boolean };
  const ready = async (socket: Socket, event: string): Promise<Socket> => {
    signal.addEventListener('abort', () => socket.destroy());
    await once(
      socket.on('error', () => {}),
      event,
      { signal },
    );
    return socket;
  };
  const secure = (socket: Socket, { host }: Endpoint): Promise<Socket> => {
    const secured = connectTls({
      ...{ socket, secureContext: dialer.trust, rejectUnauthorized: true },
      servername: isAddress(host) ? undefined : host,
      checkServerIdentity: (_, certificate) => checkServerIdentity(host, certificate),
    });
    return ready(secured, 'secureConnect');
  };
  const proxy = isLoopback(target.host) ? undefined : dialer.proxyFor(target.host);
  const { host, port } = proxy ?? target;
  let socket = await ready(connect({ host, port }), 'connect');
  if (proxy?.protocol === 'https') socket = await secure(socket, proxy);
  if (proxy) await passThrough(socket, proxy, target);
  return target.tls ? secure(socket, target) : socket;
}
