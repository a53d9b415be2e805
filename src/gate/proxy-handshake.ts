import { once } from 'node:events';
import { request } from 'node:http';
import { isIPv4, type Socket } from 'node:net';
import { StockadeError } from '../core/errors.ts';
import { type Endpoint, formatEndpoint, isAddress } from '../core/hostname.ts';
import type { UpstreamProxy } from '../policy/gate-settings.ts';

const SOCKS = { version: 5, noLogin: 0, password: 2, connect: 1, ipv4: 1, name: 3, ipv6: 4 };

function refused(proxy: UpstreamProxy, target: Endpoint, why: string): StockadeError {
  const message = `The proxy ${formatEndpoint(proxy)} did not connect to ${formatEndpoint(target)}: ${why}`;
  return new StockadeError('sandbox_gone', message);
}

export function proxyHeaders({ login }: UpstreamProxy): Record<string, string> {
  return login ? { 'Proxy-Authorization': `Basic ${Buffer.from(login.sensitive).toString('base64')}` } : {};
}

async function viaConnect(socket: Socket, proxy: UpstreamProxy, target: Endpoint): Promise<void> {
  const path = formatEndpoint(target);
  const headers = { Host: path, Connection: 'keep-alive', ...proxyHeaders(proxy) };
  const asking = request({ method: 'CONNECT', path, headers, createConnection: () => socket }).end();
  const [{ statusCode }, , head] = await once(asking, 'connect');
  if (statusCode < 200 || statusCode > 299) throw refused(proxy, target, `it answered ${statusCode}`);
  socket.unshift(head);
}

async function readExactly(socket: Socket, length: number): Promise<Buffer> {
  for (;;) {
    const bytes: Buffer | null = socket.read(length);
    if (bytes?.length === length) return bytes;
    if (bytes || socket.readableEnded || socket.destroyed) throw new Error();
    await new Promise<void>((resolve) => {
      const wake = (): void => resolve(void socket.off('readable', wake).off('end', wake).off('close', wake));
      socket.on('readable', wake).on('end', wake).on('close', wake);
    });
  }
}

/** RFC 1928, with the passwords of RFC 1929. */
async function viaSocks(socket: Socket, proxy: UpstreamProxy, target: Endpoint): Promise<void> {
  const counted = (text: string): number[] => [Buffer.byteLength(text), ...Buffer.from(text)];
  const ask = (length: number, ...bytes: number[]): Promise<Buffer> => {
    socket.write(Buffer.from(bytes));
    return readExactly(socket, length);
  };
  const methods = proxy.login ? [SOCKS.noLogin, SOCKS.password] : [SOCKS.noLogin];
  const [, method = -1] = await ask(2, SOCKS.version, methods.length, ...methods);
  if (!methods.includes(method)) throw refused(proxy, target, 'it wants another kind of login');
  if (method === SOCKS.password) {
    const [user = '', password = ''] = proxy.login?.sensitive.split(/:(.*)/s) ?? [];
    const [, status] = await ask(2, 1, ...counted(user), ...counted(password));
    if (status !== 0) throw refused(proxy, target, 'it refused the login');
  }
  const { host, port } = target;
  const address = isAddress(host)
    ? [isIPv4(host) ? SOCKS.ipv4 : SOCKS.ipv6, ...(await import('ipaddr.js')).default.parse(host).toByteArray()]
    : [SOCKS.name, ...counted(host)];
  const [, status, , type, first = 0] = await ask(
    5,
    SOCKS.version,
    SOCKS.connect,
    0,
    ...address,
    port >> 8,
    port & 0xff,
  );
  if (status !== 0) throw refused(proxy, target, `it answered with the SOCKS code ${status}`);
  await readExactly(socket, 2 + (type === SOCKS.name ? first : type === SOCKS.ipv6 ? 15 : 3));
}

/** Makes a connection to a proxy lead to `target`. */
export function passThrough(socket: Socket, proxy: UpstreamProxy, target: Endpoint): Promise<void> {
  return (proxy.protocol === 'socks5' ? viaSocks : viaConnect)(socket, proxy, target);
}
