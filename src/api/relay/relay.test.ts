import { execFileSync } from 'node:child_process';
import { createHash, randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { PassThrough } from 'node:stream';
import { buffer, text } from 'node:stream/consumers';
import { setImmediate as tick } from 'node:timers/promises';
import { connect as secureConnect } from 'node:tls';
import fc from 'fast-check';
import { expect, onTestFinished, test } from 'vitest';
import { until } from '../../../test/support/server.ts';
import { jsonFrame } from '../../core/frames.ts';
import { abort } from '../../core/splice.ts';
import { ClusterAuthority } from '../../link/authority.ts';
import { newKeyPair } from '../../link/key-pair.ts';
import { towardsReplica } from '../../link/peers.ts';
import { ReplicaTls } from '../../link/replica-tls.ts';
import { Follower } from './follower.ts';
import { onGreeting } from './protocol.ts';
import { RelayPort } from './relay-port.ts';
import { WaitingRoom } from './waiting-room.ts';

function newAuthority() {
  const key = ['-newkey', 'ec', '-pkeyopt', 'ec_paramgen_curve:P-256', '-nodes', '-keyout', '-'];
  const pem = execFileSync('openssl', ['req', '-x509', ...key, '-subj', '/CN=ca'], { stdio: 'pipe' }).toString();
  return ClusterAuthority.open({ certificate: pem, key: { sensitive: pem } });
}

const authority = newAuthority();
const tls = await ReplicaTls.start(authority, 'replica', () => {});
const GREETING = { relay: 'one', client: { remoteAddress: '192.0.2.1', localAddress: '192.0.2.2' } };

async function listening(accept) {
  const server = createServer({ allowHalfOpen: true }, accept);
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void server.close());
  return server.address().port;
}

async function leaderThat(accept, state = 'serving') {
  const relayPort = new RelayPort(tls, 1);
  relayPort.destination = { accept };
  relayPort.announce(state);
  const port = await listening((socket) => relayPort.accept(socket));
  return { relayPort, port, address: `127.0.0.1:${port}` };
}

async function followerOf({ address }, limits) {
  const room = new WaitingRoom((socket) => follower.line?.relayClient(socket) ?? false, limits);
  const follower = new Follower({ tls, waiting: () => room.size, onChange: () => room.advance() }, () => {});
  follower.follow({ address, term: 1 });
  onTestFinished(() => follower.close());
  const port = await listening((socket) => room.enter(socket));
  const dial = () => connect({ host: '127.0.0.1', port, localAddress: '127.0.0.9', allowHalfOpen: true });
  return { follower, room, dial };
}

const echo = (socket) => socket.pipe(socket);
const digest = (bytes) => createHash('sha256').update(bytes).digest('hex');

test("bytes pass whole both ways, each way ends by itself, and the leader learns the client's address", async () => {
  const arrivals = [];
  const { dial } = await followerOf(await leaderThat((socket, arrival) => arrivals.push(arrival) && echo(socket)));
  const sent = Array.from({ length: 20 }, (_, index) => randomBytes(index === 0 ? 2 ** 23 : index));
  const back = await Promise.all(sent.map((bytes) => buffer(dial().end(bytes))));
  expect(back.map(digest)).toEqual(sent.map(digest));
  expect(arrivals[0]).toMatchObject({ remoteAddress: '127.0.0.9', localAddress: '127.0.0.1' });
});

test('a cut at either end is a cut at the other, and not an end', async () => {
  const taken = [];
  const { dial } = await followerOf(await leaderThat((socket) => taken.push(socket.resume())));
  const first = dial().resume();
  abort(await until(() => taken[0], 'the first'));
  await expect(once(first, 'end')).rejects.toThrow('ECONNRESET');
  const second = dial();
  await until(() => taken[1], 'the second');
  abort(second);
  await expect(once(taken[1], 'end')).rejects.toThrow('ECONNRESET');
});

test('a client waits until the leader serves, and is cut when another leads, though the first says nothing', async () => {
  const leader = await leaderThat(echo, 'recovering');
  const { dial, room, follower } = await followerOf(leader);
  const client = dial();
  client.write('early');
  await until(() => room.size === 1 && follower.line?.state === 'recovering', 'the client to be held');
  leader.relayPort.announce('serving');
  expect(String(await once(client, 'data'))).toBe('early');
  const [line, cut] = [follower.line, once(client, 'end')];
  follower.follow({ ...leader, term: 2 });
  expect(line.state).toBe('serving');
  follower.follow({ ...(await leaderThat(echo)), term: 3 });
  await expect(cut).rejects.toThrow('ECONNRESET');
  expect(await text(dial().end('next'))).toBe('next');
});

test('waiting is bounded in time and in number, and the refusal says why', async () => {
  const { dial } = await followerOf(await leaderThat(echo, 'standing-by'), { waitMs: 200, size: 1 });
  const [first, second] = await Promise.all([1, 2].map(() => text(dial().end('GET / HTTP/1.1\r\n\r\n'))));
  expect(first).toMatch(/^HTTP\/1.1 503 .*No replica of the cluster has been serving for 0.2 s/s);
  expect(second).toMatch(/^HTTP\/1.1 503 .*connections are already waiting/s);
});

test("only a replica's certificate may name a client", async () => {
  const { port } = await leaderThat((socket) => socket.end('taken'));
  const replyTo = async (issuer, role) => {
    const { privateKey: key, publicKey } = newKeyPair();
    const own = issuer && { key, cert: (await issuer.issue({ role, name: 'some', publicKey })).cert };
    const socket = secureConnect({ host: '127.0.0.1', port, ...towardsReplica({ ...own, trust: authority.trust }) });
    socket.write(jsonFrame('message', GREETING));
    return text(socket).catch(() => '');
  };
  expect(await replyTo(authority, 'replica')).toBe('taken');
  expect(await replyTo(authority, 'worker')).toBe('');
  expect(await replyTo(newAuthority(), 'replica')).toBe('');
  expect(await replyTo(undefined)).toBe('');
});

test('a greeting is read however it is split, with no byte after it, and anything else closes the connection', async () => {
  const read = async (bytes, step) => {
    const socket = new PassThrough();
    let said;
    onGreeting(socket, (greeting) => (said = greeting));
    for (let at = 0; at < bytes.length; at += step) await tick(socket.write(bytes.subarray(at, at + step)));
    await tick(socket.end());
    return { said, rest: said && (await buffer(socket)), isClosed: socket.destroyed };
  };
  const property = fc.asyncProperty(fc.uint8Array(), fc.integer({ min: 1, max: 200 }), async (more, step) => {
    const rest = Buffer.from(more);
    const whole = Buffer.concat([jsonFrame('message', { ...GREETING, ofANewerVersion: 1 }), rest]);
    expect(await read(whole, step)).toMatchObject({ said: GREETING, rest });
    expect(await read(rest, step)).toMatchObject({ said: undefined, isClosed: true });
  });
  await fc.assert(property);
});
