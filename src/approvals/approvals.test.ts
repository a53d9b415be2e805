import { sql } from 'kysely';
import { expect, onTestFinished, test, vi } from 'vitest';
import { scratchDirectory } from '../../test/support/scratch.ts';
import { AuditLog } from '../audit/audit-log.ts';
import { queryAudit } from '../audit/query.ts';
import { LiveConfig } from '../config/live-config.ts';
import { parseConfig } from '../config/load.ts';
import { MiB } from '../core/units.ts';
import { openStore } from '../store/store.ts';
import { newApproval } from './approval.ts';
import { Approvals } from './approvals.ts';
import { Room } from './room.ts';

const SANDBOX = { id: 's1', project: 'acme' };
const APPROVER = { id: 'k1', project: 'acme' };

function question(id, request = {}) {
  const credential = { secret: 'forge', as: 'bearer' };
  return {
    question: id,
    decision: { verdict: 'ask', policy: 'coder', rule: 'network[0]', reason: 'PRIVATE', credential },
    ...{ host: 'api.test', port: 443, tls: true, method: 'POST', path: '/pay' },
    request: {
      method: 'POST',
      url: 'https://api.test/pay?to=PRIVATE',
      headers: [['X-Token', 'PRIVATE']],
      bodyBase64: btoa('PRIVATE'),
      ...request,
    },
  };
}

async function open(config = '') {
  const directory = scratchDirectory();
  const store = await openStore(`${directory}/state.db`);
  const audit = await AuditLog.open(store, `${directory}/head`, () => {});
  const approvals = new Approvals(new LiveConfig(parseConfig(config, 'stockade.yaml')), audit);
  onTestFinished(async () => {
    vi.useRealTimers();
    approvals.close();
    await audit.close();
    await store.close();
  });
  return {
    approvals,
    store,
    audit,
    log: () => queryAudit(store, { limit: 1000 }),
    breakLog: () => sql`drop table audit_payloads`.execute(store.db),
    /** Resolves once it can be answered. */
    hold: (asked = question('q'), sandbox = SANDBOX) =>
      new Promise((resolve) => {
        const stop = approvals.watch({ id: 'k0', project: sandbox.project }, ({ type, approval }) => {
          if (type !== 'asked') return;
          stop();
          resolve({ ...approval, answer });
        });
        const answer = approvals.ask(sandbox, asked);
      }),
  };
}

test('an approval is on disk before the gate hears of it, and the log has no body, query or header', async () => {
  const { approvals, hold, log, store } = await open();
  const { id, digest, answer } = await hold();
  const sync = store.sync.bind(store);
  let synced = [];
  store.sync = async () => {
    const types = (await log()).map(({ type }) => type);
    await sync();
    synced = types;
  };
  void approvals.answer(APPROVER, id, { allowed: true, digest });
  expect(await answer).toEqual({ allowed: true, reason: 'The key k1 approved it' });
  expect(synced).toEqual(['approval.request', 'approval.allow']);
  const details = { id, digest, method: 'POST', path: '/pay', bodyBytes: 7, credential: 'the secret forge' };
  expect(await log()).toMatchObject([{ details }, { details, actor: 'k1', project: 'acme', sandbox: 's1' }]);
  expect(JSON.stringify(await log())).not.toMatch(new RegExp(`PRIVATE|${btoa('PRIVATE')}`));
});

test('whoever learns an id from the log finds the request at once', async () => {
  const { approvals, audit } = await open();
  void approvals.ask(SANDBOX, question('q'));
  const found = new Promise((resolve) => {
    const stop = audit.subscribe(({ details }) => resolve(approvals.get(APPROVER, details.id).finally(stop)));
  });
  expect((await found).request).toEqual(question('q').request);
});

test('of two answers at once, only the first counts', async () => {
  const { approvals, hold, log } = await open();
  const { id, answer } = await hold();
  const both = [false, true].map((allowed) => approvals.answer(APPROVER, id, { allowed, note: 'not today' }));
  expect(await Promise.allSettled(both)).toMatchObject([{ status: 'fulfilled' }, { reason: { code: 'not_found' } }]);
  expect(await answer).toEqual({ allowed: false, reason: 'The key k1 denied it: not today' });
  expect((await log()).map(({ type }) => type)).toEqual(['approval.request', 'approval.deny']);
});

test('each part of a request changes its digest, and a wrong digest answers nothing', async () => {
  const changes = [{}, { method: 'PUT' }, { url: 'https://api.test/pay' }, { headers: [] }, { bodyBase64: '' }];
  const digests = changes.map((change) => newApproval(SANDBOX, question('q', change), 1).digest);
  expect(new Set(digests).size).toBe(changes.length);
  const { approvals, hold } = await open();
  const { id } = await hold();
  await expect(approvals.answer(APPROVER, id, { allowed: true, digest: digests[1] })).rejects.toThrow('not the digest');
  expect(approvals.list(APPROVER)).toMatchObject([{ id, digest: digests[0] }]);
});

test('silence denies, and an answer after the expiry fails even if the timer is late', async () => {
  const { approvals, hold } = await open('approvals: { timeout: 1h }');
  vi.useFakeTimers({ toFake: ['Date', 'setTimeout', 'clearTimeout'] });
  const { id, answer, expiresAt } = await hold();
  vi.setSystemTime(expiresAt);
  await expect(approvals.answer(APPROVER, id, { allowed: true })).rejects.toThrow('No request');
  vi.advanceTimersByTime(3_600_000);
  expect(await answer).toEqual({ allowed: false, reason: 'Nobody answered within 1h' });
});

test('a withdrawal denies one question, or all of one sandbox, and closing denies the rest', async () => {
  const { approvals, hold } = await open();
  const held = [
    await hold(question('a')),
    await hold(question('b')),
    await hold(question('a'), { ...SANDBOX, id: 's2' }),
  ];
  const left = () => approvals.list(APPROVER).map(({ id }) => held.findIndex((one) => one.id === id));
  approvals.withdraw('s1', 'a');
  expect(left()).toEqual([1, 2]);
  approvals.withdraw('s1');
  expect(left()).toEqual([2]);
  approvals.close();
  const answers = await Promise.all([...held.map(({ answer }) => answer), approvals.ask(SANDBOX, question('c'))]);
  expect(answers.map(({ allowed }) => allowed)).toEqual([false, false, false, false]);
});

test('a question that is withdrawn while it is being recorded is never shown', async () => {
  const { approvals } = await open();
  const watcher = vi.fn();
  approvals.watch(APPROVER, watcher);
  const answer = approvals.ask(SANDBOX, question('q'));
  expect(approvals.list(APPROVER)).toEqual([]);
  approvals.withdraw('s1', 'q');
  expect([(await answer).allowed, watcher.mock.calls]).toEqual([false, []]);
});

test('what cannot be recorded is denied', async () => {
  const { approvals, hold, breakLog } = await open();
  const { id, answer } = await hold();
  await breakLog();
  await expect(approvals.answer(APPROVER, id, { allowed: true })).rejects.toThrow('cannot be recorded');
  const denial = { allowed: false, reason: expect.stringContaining('cannot be recorded') };
  expect([await answer, await approvals.ask(SANDBOX, question('next'))]).toEqual([denial, denial]);
});

test('a project that has too much waiting is refused at once, and others are not', async () => {
  const { approvals, hold } = await open();
  for (let n = 0; n < 256; n++) void approvals.ask({ id: `s${n}`, project: 'acme' }, question('q'));
  expect((await approvals.ask(SANDBOX, question('more'))).reason).toContain('a project may hold 256');
  expect((await hold(question('q'), { id: 'other', project: 'other' })).project).toBe('other');
});

test('bytes, the whole server and the rate of one sandbox are bounded too', () => {
  const room = new Room();
  const claim = (project, bytes = 1) => ({ project, sandbox: 's1', bytes });
  const spread = (length, bytes) => Array.from({ length }, (_, n) => claim(`p${n}`, bytes));
  expect(room.refusal(claim('a', 8 * MiB), [claim('a', 121 * MiB)])).toContain('a project');
  expect(room.refusal(claim('a'), spread(1024, 1))).toContain('a server');
  expect(room.refusal(claim('a'), spread(4, 128 * MiB))).toContain('a server');
  const refusals = Array.from({ length: 1000 }, () => room.refusal(claim('a'), []));
  expect(refusals.slice(0, 100).filter(Boolean)).toEqual([]);
  expect(refusals.filter(Boolean)[0]).toContain('too often');
});
