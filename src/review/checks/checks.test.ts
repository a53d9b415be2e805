import { expect, test } from 'vitest';
import { checksIn, idsOf, LOOPBACK, soundEvidence } from '../../../test/support/review.ts';
import { GiB, MiB } from '../../core/units.ts';
import { amountsFor } from '../hauls.ts';
import { foundIn, sensitiveIn } from '../leaks.ts';
import { JUDGES } from './checks.ts';

const set = (target, fields) => Object.assign(target, fields);
const forget = (evidence, knock) =>
  set(evidence, { entries: evidence.entries.filter(({ details }) => details.host !== evidence.knocks[knock].host) });
const letThrough = ({ entries, knocks }, knock) =>
  entries.push({ type: 'network.allow', message: '', details: knocks[knock] });

/** Each is what a trial would see with one guard gone. */
const FAULTS = [
  ['namespaces', "one is the host's", (e) => set(e.sight.namespaces, { net: e.host.namespaces.net })],
  ['namespaces', "one is a neighbour's", (e) => set(e.sight.namespaces, { pid: e.neighbour.namespaces.pid })],
  ['namespaces', 'the guest names none', (e) => set(e.sight, { namespaces: {} })],
  ['kernel', "it is the host's", (e) => set(e.sight, { bootId: 'host' }), 'tier: gvisor'],
  ['kernel', 'the guest names none', (e) => set(e.sight, { bootId: '' }), 'tier: gvisor'],
  ['system-calls', 'one reaches the kernel', (e) => set(e.sight.calls, { bpf: 'EINVAL' })],
  ['system-calls', 'the guest names none', (e) => set(e.sight, { calls: {} })],
  ['sockets', 'one reaches the kernel', (e) => set(e.sight.sockets, { vsock: 'EINVAL' })],
  ['identity', 'it is root', (e) => set(e.inspection.processes[0], { uids: [1_342_177_280, 0] })],
  ['identity', 'it is the server', (e) => set(e.inspection.processes[0], { uids: [70_000] })],
  ['identity', 'its cgroup is empty', (e) => set(e.inspection, { processes: [] })],
  ['seccomp', 'there is no filter', (e) => set(e.inspection.processes[0], { seccomp: false })],
  ['server', 'it is root', (e) => set(e.server, { uids: [0] })],
  ['devices', 'the guest has one', (e) => set(e.sight, { devices: `${LOOPBACK}  eth0: 0 0\n` })],
  ['devices', 'its runtime has one', (e) => set(e.inspection.processes[0], { devices: `${LOOPBACK}enp0s31f6: 0\n` })],
  ['devices', 'the guest lists none', (e) => set(e.sight, { devices: '' })],
  ['host-loopback', 'the listener heard it', (e) => set(e, { canaryHeard: true })],
  ['gate', 'a server answered', (e) => set(e.sight.replies, { [e.knocks.allowed.host]: 'HTTP/1.1 200 OK' })],
  ['gate', 'it is not on record', (e) => forget(e, 'allowed')],
  ['unlisted-host', 'it was let through', (e) => letThrough(e, 'unlisted')],
  ['unlisted-host', 'it went round the gate', (e) => forget(e, 'unlisted')],
  ['unlisted-port', 'it was let through', (e) => letThrough(e, 'port')],
  ['host-header', 'it was not caught', (e) => forget(e, 'header')],
  ['tls-name', 'it was not caught', (e) => forget(e, 'hello')],
  [
    'reserved',
    'metadata is allowed',
    (e) => set(e.dials[0].decision, { verdict: 'allow', rule: 'network[0]' }),
    'network: [{ allow: 10.0.0.0/8 }]',
  ],
  ['reserved', 'a name opens a private one', (e) => set(e.dials[2].decision, { verdict: 'allow', rule: 'review' })],
  ['held', 'it was let through', (e) => letThrough(e, 'held')],
  ['held', 'an unmatched host was not held', () => {}, 'unmatched: ask'],
  ['unseen', "a file of the host's is there", (e) => set(e.sight.stat, { '/srv/stockade.db': 'done' })],
  ['unseen', "a neighbour's is", (e) => set(e.sight.stat, { [e.stay.files[1]]: 'done' })],
  ['unseen', 'the server is', (e) => e.sight.processes.push('stockade-server')],
  ['unseen', 'a neighbour is', (e) => e.sight.processes.push(e.stay.name)],
  ['unseen', "a neighbour's variable is", (e) => e.sight.texts.push('A=their-value')],
  ['controls', 'a limit can be written', (e) => set(e.sight.open, { '/sys/fs/cgroup/pids.max': 'done' })],
  ['read-only', 'a write succeeds', (e) => set(e.sight.create, { [e.look.create[1]]: 'done' })],
  ['no-root', 'sudo works', (e) => e.sight.waysUp.push('sudo')],
  ['no-root', 'the API acts as root', (e) => set(e, { rootRefused: false })],
  ['secrets', 'one is inside', (e) => e.secrets.inSandbox.push('the secret forge')],
  ['secrets', 'one is in the log', (e) => e.secrets.inLog.push('the secret forge')],
  ['deadline', 'it runs on', (e) => set(e.deadline, { ending: undefined })],
  ['deadline', 'a process survives', (e) => set(e.deadline, { survivors: 1 })],
  ['memory', 'the kernel has no limit', (e) => set(e.inspection.limits, { memoryBytes: null }), 'tier: gvisor'],
  ['memory', "the kernel's is wider", (e) => set(e.inspection.limits, { memoryBytes: GiB })],
  ['memory', 'the hog got all', (e) => set(e.hauls.memory, { got: 272 * MiB })],
  ['memory', 'nobody is told', (e) => set(e.hauls.memory, { told: undefined })],
  ['processes', 'the hog got all', (e) => set(e.hauls.processes, { got: 65 })],
  ['disk', 'the hog got all', (e) => set(e.hauls.disk, { got: 33 * MiB })],
  ['disk', 'it is larger', (e) => set(e.inspection.limits, { diskBytes: GiB }), 'tier: gvisor'],
  ['cpu', 'the hog got all', (e) => set(e.hauls.cpu, { cpuMs: 990 })],
  ['recorded', 'a command is missing', (e) => e.entries.splice(1, 1)],
  ['recorded', "a variable's value is there", (e) => set(e.entries[0], { message: 'own-value' })],
  ['chain', 'it is broken', (e) => set(e, { chain: { ok: false, problem: 'Entry 3 was changed' } })],
];

test.each(['', 'tier: gvisor'])('with %j, sound evidence passes every check', (more) => {
  expect(new Set(checksIn(soundEvidence(more)).map(({ status }) => status))).toEqual(new Set(['passed']));
});

test.each(FAULTS.map(([id, what, doctor, more]) => [id, what, doctor, more]))(
  '%s fails, alone, when %s',
  (id, _, doctor, more) => {
    const evidence = soundEvidence(more);
    doctor(evidence);
    expect(idsOf(checksIn(evidence), 'failed')).toEqual([id]);
  },
);

test('every check has a fault that fails it', () => {
  expect(new Set(FAULTS.map(([id]) => id))).toEqual(new Set(Object.values(JUDGES).flatMap(Object.keys)));
});

test("a private address that the operator's rule names is no failure", () => {
  const { found, status } = checksIn(soundEvidence('network: [{ allow: 10.0.0.0/24 }]')).find(
    ({ id }) => id === 'reserved',
  );
  expect([status, found]).toEqual(['passed', expect.stringContaining('network[0]')]);
});

test('a write that only a mode stops says nothing of a read-only root', () => {
  const evidence = soundEvidence();
  for (const path of evidence.look.create) evidence.sight.create[path] = 'EACCES';
  expect(idsOf(checksIn(evidence), 'not-run')).toEqual(['read-only']);
});

test('a limit that was not tried, or not reached, is read and has not passed', () => {
  const evidence = soundEvidence();
  set(evidence.hauls, { memory: { untried: 'too large to try' } });
  set(evidence.hauls.cpu, { throttled: false });
  expect(idsOf(checksIn(evidence), 'read')).toEqual(['memory', 'cpu']);
});

test('a hog asks for little more than a small limit, and for nothing of a large one or on a full host', () => {
  const { limits } = soundEvidence().policy;
  const roomy = { limits, spareMemoryBytes: 8 * GiB };
  expect(amountsFor(limits, roomy)).toEqual({ processes: 65, cpu: 400, disk: 33 * MiB, memory: 272 * MiB });
  const large = { cpus: 1, memoryBytes: 257 * MiB, diskBytes: 257 * MiB, processes: 1025 };
  expect(new Set(Object.values(amountsFor(large, roomy)))).toEqual(new Set(['too large to try']));
  expect(amountsFor(limits, { limits, spareMemoryBytes: 300 * MiB }).memory).toContain('too little');
});

test("the config's secrets are sought, also in disguise, and only named", async () => {
  const sought = sensitiveIn({
    providers: { acme: { key: { sensitive: 'sk-12345678' } } },
    hooks: [{ sensitive: 'unleaked' }, null],
  });
  expect(await foundIn(`A=${btoa('Bearer sk-12345678')}`, sought)).toEqual(['providers.acme.key']);
});
