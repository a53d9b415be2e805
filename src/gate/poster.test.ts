import { createServer } from 'node:http';
import { connect } from 'node:net';
import { expect, test } from 'vitest';
import { useSocksProxy } from '../../test/support/outside.ts';
import { until } from '../../test/support/server.ts';
import { useAuthority, useListener, useUpstream } from '../../test/support/upstream.ts';
import { StockadeError } from '../core/errors.ts';
import { requireSuccess } from '../core/post.ts';
import { posterFor } from './poster.ts';

const ca = useAuthority();
const secure = await useUpstream({ tls: ca.issue('127.0.0.1', 'hooks.test') });
const misnamed = await useUpstream({ tls: ca.issue('other.test') });
const silent = await useUpstream({ answer() {} });
const elsewhere = await useUpstream();
const redirecting = await useUpstream({
  answer: (response) => response.writeHead(307, { Location: `http://${elsewhere.via}` }).end(),
});
const socks = await useSocksProxy({ host: '127.0.0.1', port: secure.port });
const proxied = [];
const note = ({ method, url, headers }) => proxied.push([method, url, headers['proxy-authorization']]);
const proxy = await useListener(
  createServer((request, response) => note(request) && response.end()).on('connect', (request, socket) => {
    note(request);
    socket.write('HTTP/1.1 200 OK\r\n\r\n');
    socket.pipe(connect(secure.port, '127.0.0.1').on('error', () => {})).pipe(socket);
  }),
);

let settings;
const poster = posterFor(() => settings);
function post(url, gate, more) {
  settings = { trust: [ca.pem], resolvers: [], noProxy: [], ...gate };
  return poster({ url, headers: {}, body: 'x', timeoutMs: 20_000, ...more }, requireSuccess);
}
const through = ({ port }, protocol) => ({ proxy: { protocol, host: '127.0.0.1', port, login: { sensitive: 'a:b' } } });

test('nothing is posted to a server that cannot prove its name, or along a redirect', async () => {
  await expect(post(`https://${secure.via}`, { trust: [] })).rejects.toThrow('UNABLE_TO_VERIFY');
  await expect(post(`https://${misnamed.via}`)).rejects.toThrow('ALTNAME');
  await expect(post(`http://${redirecting.via}`)).rejects.toThrow('answered 307');
  expect([secure, misnamed, elsewhere].flatMap(({ received }) => received)).toEqual([]);
  await post(`https://user:w%40rd@${secure.via}`);
  expect(secure.received[0].headers.authorization).toBe(`Basic ${btoa('user:w@rd')}`);
});

test('a receiver that never answers is given up, in time or on a signal', async () => {
  await expect(post(`http://${silent.via}`, {}, { timeoutMs: 50 })).rejects.toThrow('no answer');
  const stop = new AbortController();
  const stopped = post(`http://${silent.via}/last`, {}, { signal: stop.signal });
  await until(() => silent.received.at(-1)?.url === '/last', 'the request');
  stop.abort();
  await expect(stopped).rejects.toThrow('cannot be reached');
  await until(() => silent.open.size === 0, 'the connections to close');
});

test("all but loopback goes through the gate's proxy, whose login no receiver gets", async () => {
  await post('https://hooks.test/a?b', through(proxy, 'http'));
  await post('https://hooks.test/socks', through(socks, 'socks5'));
  await post('http://user:word@hooks.test:81/c?d', through(proxy, 'http'));
  await post(`https://${secure.via}/direct`, through(proxy, 'http'));
  expect(proxied).toEqual([
    ['CONNECT', 'hooks.test:443', `Basic ${btoa('a:b')}`],
    ['POST', 'http://hooks.test:81/c?d', `Basic ${btoa('a:b')}`],
  ]);
  expect(socks.seen).toEqual(['a:b hooks.test:443']);
  expect(secure.received.slice(-3).map(({ url, headers }) => [url, headers['proxy-authorization']])).toEqual(
    ['/a?b', '/socks', '/direct'].map((url) => [url, undefined]),
  );
});

test('a body may be a stream, whose own failure is the one reported', async () => {
  async function* body(failure) {
    yield Buffer.from('one ');
    if (failure) throw failure;
    yield Buffer.from('two');
  }
  await post(`https://${secure.via}/put`, {}, { method: 'PUT', body: body() });
  expect(secure.received.at(-1)).toMatchObject({ method: 'PUT', body: Buffer.from('one two') });
  const failure = new StockadeError('disk_full', 'No room');
  await expect(post(`http://${silent.via}`, {}, { body: body(failure) })).rejects.toBe(failure);
});

test('a connection that carries nothing is given up', async () => {
  const limits = { timeoutMs: undefined, idleMs: 50 };
  await expect(post(`http://${silent.via}`, {}, limits)).rejects.toThrow('no answer within 50ms');
});
