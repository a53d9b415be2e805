import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { copyFileSync, readFileSync, writeFileSync } from 'node:fs';
import { createServer as createHttps } from 'node:https';
import { connect, createServer } from 'node:net';
import { json } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { bootClockMs } from '../src/core/boot-clock.ts';
import { VERSION } from '../src/core/version.ts';
import { MAX_WAITING } from '../src/fleet/enrolment-lobby.ts';
import { askDesk } from '../src/link/desk-client.ts';
import { Dialling } from '../src/link/dialling.ts';
import { parseJoinToken } from '../src/link/join-token.ts';
import { newKeyPair } from '../src/link/key-pair.ts';
import { Membership } from '../src/link/membership.ts';
import { towardsReplica } from '../src/link/peers.ts';
import { Uplink } from '../src/link/uplink.ts';
import { makeCa, P256, TestLeader } from './support/leader.ts';
import { scratchDirectory } from './support/scratch.ts';
import { until } from './support/server.ts';

const FACTS = {
  boot: 'b',
  version: VERSION,
  tiers: ['container'],
  memoryBytes: 1,
  maxSandboxes: 1,
  sharedVolumes: false,
};
const LOAD = { sandboxes: 0, freeMemoryBytes: 1, freeDiskBytes: 1, builtIns: {}, leaving: false };

async function ownLeader(options) {
  const leader = await TestLeader.start(options);
  onTestFinished(() => leader.close());
  return leader;
}

async function listening(server) {
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void server.close());
  return { host: '127.0.0.1', port: server.address().port };
}

/** A worker's real end of the link, over a machine that has no jailer. */
function dial({ address }, proof, { stateDir = scratchDirectory(), facts, worker } = {}) {
  const log = vi.fn();
  const machine = {
    worker: { recover: async () => [], ...worker },
    facts: () => ({ ...FACTS, ...facts }),
    load: async () => LOAD,
    lease: vi.fn(async () => true),
  };
  const given = typeof proof === 'string' ? { kind: 'machine', token: parseJoinToken(proof) } : proof;
  const membership = new Membership(given, stateDir);
  const dialling = new Dialling({ address, machine, membership, uplink: new Uplink(log), log });
  onTestFinished(() => dialling.stop());
  const said = (words) => until(() => dialling.problem.includes(words), `"${words}"`);
  return { dialling, machine, membership, stateDir, said, failure: dialling.run().catch((error) => error) };
}

/** Passes bytes on until `hold` is called, and again after `release`. */
async function wire({ address }) {
  const pairs = [];
  const server = createServer((near) => {
    const far = connect(address);
    for (const [from, to] of [
      [near, far],
      [far, near],
    ])
      from
        .on('error', () => {})
        .once('close', () => to.destroy())
        .pipe(to);
    pairs.push({ near, far });
  });
  return {
    address: await listening(server),
    hold: () => pairs.map(({ near, far }) => far.unpipe(near)),
    release: () => pairs.map(({ near, far }) => far.pipe(near)),
    cut: () => pairs.map(({ near, far }) => far.unpipe(near) && near.unpipe(far)),
  };
}

describe('a machine', () => {
  test('joins under the name of its token, which serves once and is stored nowhere', async () => {
    const leader = await ownLeader();
    const token = await leader.token('one');
    const first = dial(leader, token, { facts: { name: 'other', kind: 'pod' } });
    expect((await leader.nextLink()).facts).toEqual({ ...FACTS, name: 'one', kind: 'machine' });
    first.dialling.stop();
    await leader.lead({ term: 2 });
    expect((await dial(leader, token).failure).message).toContain('has been used');
    await expect(leader.token('one')).rejects.toMatchObject({ code: 'already_exists' });
    dial(leader, token, first);
    expect((await leader.nextLink()).facts.name).toBe('one');
    const events = await leader.events();
    expect(events.map(({ type }) => type)).toEqual(['worker.token', 'worker.enrol', 'worker.refuse']);
    const rows = await leader.store.db.selectFrom('worker_tokens').selectAll().execute();
    const stored = JSON.stringify([rows, events]) + readFileSync(`${first.stateDir}/membership.json`);
    expect(stored).not.toContain(parseJoinToken(token).secret);
  });

  test('that missed the answer can ask again with the same key, until the token expires', async () => {
    const leader = await ownLeader();
    const { secret } = parseJoinToken(await leader.token('one'));
    const request = { ask: 'machine', secret, publicKey: newKeyPair().publicKey };
    const ask = () => askDesk(leader.address, towardsReplica({ trust: leader.ca.certificate }), request);
    expect([await ask(), await ask()]).toMatchObject([{ name: 'one' }, { name: 'one' }]);
    expect((await dial(leader, await leader.token('late', 1)).failure).code).toBe('unauthenticated');
  });

  test('tells its token to no other cluster', async () => {
    const [leader, other] = [await ownLeader(), await ownLeader()];
    expect((await dial(other, await leader.token('one')).failure).message).toContain('not the cluster');
    expect(await other.events()).toEqual([]);
  });

  test('that is removed loses its link, and its certificate stays void when its name is used again', async () => {
    const leader = await ownLeader();
    const first = dial(leader, await leader.token('one'));
    const link = await leader.nextLink();
    await leader.port.revoke('one', 'operator');
    await link.closed;
    expect((await first.failure).code).toBe('denied');
    dial(leader, await leader.token('one'));
    const successor = await leader.nextLink();
    await dial(leader, { kind: 'machine' }, first).said('does not accept');
    expect(await successor.renew(1000)).toEqual(LOAD);
  });

  test('renews its certificate over the link, and follows a change of CA', async () => {
    const leader = await ownLeader({ certificateLifeMs: 2000 });
    const { membership } = dial(leader, await leader.token('one'));
    await leader.nextLink();
    const next = makeCa(`${leader.home}/next`);
    const certificate = leader.ca.certificate + next.certificate;
    await leader.lead({ ca: { ...leader.ca, certificate } });
    await leader.nextLink();
    await leader.lead({ ca: { ...next, certificate } });
    const { key } = membership.tls;
    await until(() => membership.tls.key !== key, 'a new key');
    await leader.lead({ ca: next });
    await leader.nextLink();
    expect((await leader.events()).map(({ type }) => type)).toContain('worker.certify');
  });
});

describe('a pod', () => {
  const pods = { namespace: 'workers', serviceAccount: 'worker' };

  /** Its API server takes a token to be the JSON of what it says. */
  async function leaderOfPods(more) {
    const accountDir = scratchDirectory();
    const { certificate, key } = makeCa(`${accountDir}/api`, [...P256, '-addext', 'subjectAltName=IP:127.0.0.1']);
    copyFileSync(`${accountDir}/api.crt`, `${accountDir}/ca.crt`);
    writeFileSync(`${accountDir}/token`, 'own\n');
    const server = createHttps({ cert: certificate, key: key.sensitive }, async (request, response) => {
      const { spec } = await json(request);
      if (request.headers.authorization !== 'Bearer own') return response.writeHead(401).end();
      const { account, audience, name, uid, authenticated } = JSON.parse(spec.token);
      const extra = name && {
        'authentication.kubernetes.io/pod-name': [name],
        'authentication.kubernetes.io/pod-uid': [uid],
      };
      const user = { username: `system:serviceaccount:${account}`, extra };
      const audiences = spec.audiences.filter((wanted) => wanted === audience);
      response.writeHead(201).end(JSON.stringify({ status: { authenticated, user, audiences } }));
    });
    const leader = await ownLeader({ pods, kubernetes: { ...(await listening(server)), accountDir }, ...more });
    const usual = { authenticated: true, account: 'workers:worker', audience: 'stockade-worker', name: 'pod-a' };
    leader.proof = (claims) => ({
      ...{ kind: 'pod', tokenFile: `${accountDir}/absent`, trust: leader.ca.certificate },
      token: JSON.stringify({ ...usual, uid: randomUUID(), ...claims }),
    });
    return leader;
  }

  test('joins under its own name, with a token of the right account and audience only', async () => {
    const leader = await leaderOfPods();
    const wrong = [
      { account: 'other:worker' },
      { account: 'workers:default' },
      { audience: 'api' },
      { name: undefined },
    ];
    for (const claims of [...wrong, { authenticated: false }])
      expect((await dial(leader, leader.proof(claims)).failure).code).toBe('unauthenticated');
    dial(leader, leader.proof());
    expect((await leader.nextLink()).facts).toMatchObject({ name: 'pod-a', kind: 'pod' });
  });

  test("takes no machine's name, and stays out once it is removed", async () => {
    const leader = await leaderOfPods();
    dial(leader, await leader.token('machine'));
    await leader.nextLink();
    await dial(leader, leader.proof({ name: 'machine' })).said('Another worker is named machine');
    const proof = leader.proof();
    dial(leader, proof);
    await leader.nextLink();
    await leader.port.revoke('pod-a', 'operator');
    expect((await dial(leader, proof).failure).code).toBe('denied');
  });

  test("moves to the leader's own port, and comes back if that does not answer", async () => {
    const direct = createServer((socket) => socket.destroy());
    const dialled = once(direct, 'connection');
    const leader = await leaderOfPods({ direct: `127.0.0.1:${(await listening(direct)).port}` });
    dial(leader, leader.proof());
    await dialled;
    expect(await (await leader.nextLink()).renew(1000)).toEqual(LOAD);
  });
});

describe('a link', () => {
  test('is refused to a leader of a lower term, after a restart too, and across versions that are far apart', async () => {
    const leader = await ownLeader();
    const first = dial(leader, await leader.token('one'));
    await leader.nextLink();
    await leader.lead({ term: 5 });
    await leader.nextLink();
    first.dialling.stop();
    await leader.lead({ term: 4 });
    await dial(leader, { kind: 'machine' }, first).said('has seen 5');
    await dial(leader, await leader.token('two'), { facts: { version: '9.0.0' } }).said('minor version apart');
  });

  test('reconciles only once the calls of the last one have ended', async () => {
    const leader = await ownLeader();
    const order = [];
    let finish;
    const worker = {
      setLife: () => new Promise((resolve) => (finish = resolve)).then(() => order.push('setLife')),
      recover: async () => order.push('recover') && [],
    };
    dial(leader, await leader.token('one'), { worker });
    const old = await leader.nextLink();
    old.worker.setLife({}).catch(() => {});
    await until(() => finish, 'the call');
    old.close();
    const link = await leader.nextLink();
    const recovered = link.worker.recover([]);
    await link.renew(1000);
    finish();
    await recovered;
    expect(order).toEqual(['setLife', 'recover']);
  });

  test('gives no longer a lease for a renewal that was held up on its way', async () => {
    const leader = await ownLeader();
    const slow = await wire(leader);
    const { machine } = dial(slow, await leader.token('one'));
    const link = await leader.nextLink();
    slow.hold();
    const sentAtMs = bootClockMs();
    const renewed = link.renew(1000);
    await sleep(300);
    slow.release();
    await renewed;
    expect(machine.lease.mock.calls[0][0]).toBeLessThanOrEqual(sentAtMs + 1000);
  });

  test('that has gone silent is given up at both ends', async () => {
    const leader = await ownLeader();
    const cable = await wire(leader);
    dial(cable, await leader.token('stays'));
    await leader.nextLink();
    const gone = dial(cable, await leader.token('goes'));
    const link = await leader.nextLink();
    cable.cut();
    gone.dialling.stop();
    await link.closed;
    expect((await leader.nextLink()).facts.name).toBe('stays');
  });

  test('can be made while strangers hold the port, and what they may send is small', async () => {
    const leader = await ownLeader();
    const strangers = [];
    onTestFinished(() => strangers.map((socket) => socket.destroy()));
    while (strangers.length <= MAX_WAITING) {
      strangers.push(
        connect(leader.address)
          .on('error', () => {})
          .resume(),
      );
      await once(strangers.at(-1), 'connect');
    }
    await until(() => strangers[0].destroyed, 'the oldest to be turned out', 5000);
    dial(leader, await leader.token('one'));
    await leader.nextLink();
    const large = { ask: 'pod', token: 'x'.repeat(20_000), publicKey: '' };
    const tls = towardsReplica({ trust: leader.ca.certificate });
    await expect(askDesk(leader.address, tls, large)).rejects.toThrow('closed');
  });
});
