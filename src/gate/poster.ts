import { once } from 'node:events';
import { type IncomingMessage, request } from 'node:http';
import { Readable } from 'node:stream';
import { StockadeError } from '../core/errors.ts';
import { type Post, type Poster, PostFailure, type PostTarget, postTargetOf } from '../core/post.ts';
import { formatDuration } from '../core/units.ts';
import { userInfoOf } from '../core/user-info.ts';
import { VERSION } from '../core/version.ts';
import type { GateSettings } from '../policy/gate-settings.ts';
import { Dialer } from './dialer.ts';
import { proxyHeaders } from './proxy-handshake.ts';
import { type Errand, reach } from './reach.ts';

const silence = (ms: number): PostFailure => new PostFailure(`it gave no answer within ${formatDuration(ms)}`);

/** `ending` closes all that was opened, also after this has resolved. */
async function send(post: Post, dialer: Dialer, ending: AbortController): Promise<IncomingMessage> {
  const { method = 'POST', headers, body, via, admit, idleMs } = post;
  const { signal } = ending;
  const url = new URL(post.url);
  const target = postTargetOf(post.url) as PostTarget;
  const own = (stream: Readable): void => {
    stream.on('error', () => {});
    signal.addEventListener('abort', () => stream.destroy());
  };
  const checkedAddresses = admit && (async () => admit(await dialer.resolve(target.host), dialer.ownAddresses));
  const errand: Errand = { target, dialer, signal, own, checkedAddresses };
  const proxy = target.isLocal || via ? undefined : dialer.proxyFor(target.host);
  const isForwarded = proxy && proxy.protocol !== 'socks5' && !target.tls;
  const wanted = target.tls ? { via, tls: ['http/1.1'] } : { via, plainHttp: true };
  const socket = await reach(errand, wanted, proxy).catch((error) => {
    throw error?.code === 'sandbox_gone' ? new PostFailure('it cannot be reached (the proxy refused)') : error;
  });
  if (idleMs) socket.setTimeout(idleMs, () => ending.abort(silence(idleMs)));
  const outgoing = request({
    method,
    path: (isForwarded ? url.origin : '') + url.pathname + url.search,
    auth: userInfoOf(url),
    headers: {
      Host: url.host,
      'User-Agent': `Stockade/${VERSION}`,
      ...headers,
      ...(isForwarded && proxyHeaders(proxy)),
    },
    createConnection: () => socket,
  }).on('error', () => {});
  if (typeof body === 'object' && Symbol.asyncIterator in body) {
    const source = Readable.from(body, { objectMode: false }).once('error', (error) => ending.abort(error));
    own(source);
    source.pipe(outgoing);
  } else outgoing.end(body);
  const [reply] = await once(outgoing, 'response');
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
    const { timeoutMs } = post;
    const timer = timeoutMs && setTimeout(() => ending.abort(silence(timeoutMs)), timeoutMs);
    post.signal?.addEventListener('abort', end);
    try {
      if (post.signal?.aborted) end();
      return await read(await send(post, dialer, ending));
    } catch (error) {
      for (const cause of [error, ending.signal.reason]) {
        if (cause instanceof PostFailure || cause instanceof StockadeError) throw cause;
      }
      throw new PostFailure(`it cannot be reached (${(error as NodeJS.ErrnoException).code ?? 'cut off'})`);
    } finally {
      clearTimeout(timer);
      post.signal?.removeEventListener('abort', end);
      end();
    }
  };
}
