import { once } from 'node:events';
import { type IncomingMessage, request } from 'node:http';
import { connect, type Socket } from 'node:net';
import { StockadeError } from '../core/errors.ts';
import type { Endpoint } from '../core/hostname.ts';
import { type Post, type Poster, PostFailure, type PostTarget, postTargetOf } from '../core/post.ts';
import { formatDuration } from '../core/units.ts';
import { userInfoOf } from '../core/user-info.ts';
import { VERSION } from '../core/version.ts';
import type { GateSettings } from '../policy/gate-settings.ts';
import { Dialer } from './dialer.ts';
import { passThrough, proxyHeaders } from './proxy-handshake.ts';

/** The signal closes all that was opened, also after this has resolved. */
async function send({ url: text, headers, body }: Post, dialer: Dialer, signal: AbortSignal): Promise<IncomingMessage> {
  const ready = async (socket: Socket, event: string): Promise<Socket> => {
    signal.addEventListener('abort', () => socket.destroy());
    socket.on('error', () => {});
    await once(socket, event, { signal });
    return socket;
  };
  const secure = (socket: Socket, { host }: Endpoint): Promise<Socket> =>
    ready(dialer.secure(socket, host), 'secureConnect');
  const url = new URL(text);
  const target = postTargetOf(text) as PostTarget;
  const proxy = target.isLocal ? undefined : dialer.proxyFor(target.host);
  // Many proxies allow CONNECT only to port 443.
  const isForwarded = proxy && proxy.protocol !== 'socks5' && !target.tls;
  const { host, port } = proxy ?? target;
  let socket = await ready(connect({ host, port }), 'connect');
  if (proxy?.protocol === 'https') socket = await secure(socket, proxy);
  if (proxy && !isForwarded) await passThrough(socket, proxy, target);
  if (target.tls) socket = await secure(socket, target);
  const outgoing = request({
    method: 'POST',
    path: (isForwarded ? url.origin : '') + url.pathname + url.search,
    auth: userInfoOf(url),
    headers: {
      Host: url.host,
      'User-Agent': `Stockade/${VERSION}`,
      ...headers,
      ...(isForwarded && proxyHeaders(proxy)),
    },
    createConnection: () => socket,
  });
  const [reply] = await once(outgoing.on('error', () => {}).end(body), 'response');
  return reply;
}

/** Sends the server's own requests by the gate's way out: its proxy and its trust, but under no policy. */
export function posterFor(settings: () => GateSettings): Poster {
  const dialer = new Dialer();
  let configured: GateSettings | undefined;
  return async (post, read) => {
    if (configured !== settings()) dialer.configure(settings());
    configured = settings();
    const ending = new AbortController();
    const end = (): void => ending.abort();
    const late = new PostFailure(`it gave no answer within ${formatDuration(post.timeoutMs)}`);
    const timer = setTimeout(() => ending.abort(late), post.timeoutMs);
    post.signal?.addEventListener('abort', end);
    try {
      post.signal?.throwIfAborted();
      return await read(await send(post, dialer, ending.signal));
    } catch (error) {
      if (error instanceof PostFailure) throw error;
      if (ending.signal.reason === late) throw late;
      const why =
        error instanceof StockadeError ? 'the proxy refused' : ((error as NodeJS.ErrnoException).code ?? 'cut off');
      throw new PostFailure(`it cannot be reached (${why})`);
    } finally {
      clearTimeout(timer);
      post.signal?.removeEventListener('abort', end);
      end();
    }
  };
}
