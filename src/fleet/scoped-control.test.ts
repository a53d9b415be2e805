import { expect, test } from 'vitest';
import { policyOf } from '../../test/support/policies.ts';
import { pass, request, simulatedFleets, watch } from '../../test/support/simulated-fleet.ts';

const { lead } = simulatedFleets();
const policy = policyOf(`
  callerMayAllow: ["preset:npm", other.test]
  network:
    - { allow: api.test, paths: ["/one/**"], credential: { secret: first, as: bearer } }
    - { allow: api.test, paths: ["/two/**"], credential: { secret: second, as: bearer } }
    - { allow: id.test, credential: { identity: cloud, as: bearer } }
    - { allow: plain.test }
`);
// biome-ignore lint/suspicious/noTemplateCurlyInString: this is how E2B's SDKs write a reference.
const rules = { 'other.test': [{ transform: { headers: { 'X-Key': '${e2b.secrets.own}' } } }] };
const network = { allowOut: ['other.test', 'preset:npm'], rules };
const FIRST = { source: { secret: 'first' }, by: 'policy', host: 'api.test', port: 443 };
const CALLS = ['ended', 'expired', 'idle', 'record', 'ask', 'withdraw', 'credential', 'certificate', 'broker'];

async function twoWorkers(changes = {}) {
  const leader = await lead();
  const [a, b] = [await leader.add('a'), await leader.add('b')];
  const { id, epoch } = await leader.start({ worker: 'a', policy, network, ...changes });
  leader.calls.length = leader.events.length = 0;
  return { leader, a, b, ref: { id, epoch } };
}

test.each(CALLS)('"%s" reaches the control plane only from the worker that has the sandbox', async (call) => {
  const { leader, a, b, ref } = await twoWorkers();
  const argument = { ...ref, ...FIRST, reason: 'lost', detail: '' };
  await b.control[call](argument).catch(() => {});
  expect(leader.calls).toEqual([]);
  expect(leader.events).toMatchObject([{ type: 'refusal', details: { worker: 'b', call, sandbox: ref.id } }]);
  await a.control[call](argument);
  expect(leader.heard(call)).toHaveLength(1);
});

test('a worker speaks for a sandbox that is starting, and gets nothing more for one that has ended', async () => {
  const { leader, a, ref } = await twoWorkers();
  await leader.fleet.stop(ref);
  await expect(a.control.credential({ ...ref, ...FIRST })).rejects.toMatchObject({ code: 'sandbox_gone' });
  expect(await a.control.record({ ...ref, type: 'network.end' })).toBe('answered');
  await pass(11_000);
  await expect(a.control.record({ ...ref, type: 'network.end' })).rejects.toMatchObject({ code: 'sandbox_gone' });

  const starting = request({ policy });
  a.silence('answers');
  watch(leader.fleet.startOn('a', starting));
  expect(await a.control.credential({ id: starting.id, epoch: 1, ...FIRST })).toBe('answered');
});

test('a link that has been replaced gets nothing', async () => {
  const { leader, a, ref } = await twoWorkers();
  const former = a.control;
  a.join(leader.fleet);
  await pass(0);
  await expect(former.credential({ ...ref, ...FIRST })).rejects.toMatchObject({ code: 'sandbox_gone' });
});

test("a reading is charged to the sandbox's own payer, at its own size, and none after its last", async () => {
  const { leader, a, b, ref } = await twoWorkers();
  const reading = { ...ref, project: 'theirs', session: 'two', memoryBytes: 2 ** 50, atMs: 9e15, state: 'ended' };
  for (const worker of [b, a, a]) await worker.control.used([reading]);
  const { memoryBytes } = request().limits;
  expect(leader.heard('used').flat()).toEqual([
    { ...ref, project: 'ours', session: 'one', memoryBytes, atMs: Date.now(), state: 'ended' },
  ]);
});

test.each([
  [{}, true],
  [{ source: { secret: 'second' } }, true],
  [{ source: { audience: 'cloud' }, host: 'id.test' }, true],
  [{ source: { login: 'mirror' }, host: 'mirror.test' }, true],
  [{ source: { secret: 'own' }, by: 'caller', host: 'other.test' }, true],
  [{ source: { secret: 'third' } }, false],
  [{ host: 'plain.test' }, false],
  [{ port: 8443 }, false],
  [{ by: 'caller' }, false],
  [{ source: { audience: 'bank' }, host: 'id.test' }, false],
  [{ source: { audience: 'cloud', secret: 'third' }, host: 'id.test' }, false],
  [{ source: { login: 'mirror' } }, false],
  [{ source: { secret: 'third' }, by: 'caller', host: 'other.test' }, false],
  [{ source: { token: 'own' }, by: 'caller', host: 'other.test' }, false],
  [{ source: { secret: 'own' }, by: 'caller', host: 'plain.test' }, false],
])('a credential is given only as the rules name it: %j', async (changes, isGiven) => {
  const { leader, a, ref } = await twoWorkers();
  const answer = await a.control.credential({ ...ref, ...FIRST, ...changes }).catch(({ code }) => code);
  expect([answer, leader.events.length]).toEqual(isGiven ? ['answered', 0] : ['denied', 1]);
});

test.each([{ frozen: true }, { network: { allowInternetAccess: false } }])(
  'no credential follows %j',
  async (terms) => {
    const { leader, a, ref } = await twoWorkers();
    await leader.fleet.setTerms({ ...ref, policy, network, frozen: false, ...terms });
    await expect(a.control.credential({ ...ref, ...FIRST })).rejects.toMatchObject({ code: 'denied' });
  },
);

test('a certificate is given only for a host that the sandbox may reach', async () => {
  const { a, ref } = await twoWorkers();
  expect(await a.control.certificate({ ...ref, host: 'other.test' })).toBe('answered');
  await expect(a.control.certificate({ ...ref, host: 'bank.test' })).rejects.toMatchObject({ code: 'denied' });
});

test("a worker does not say how large another's file is", async () => {
  const { leader, a, b } = await twoWorkers();
  const file = { kind: 'disk', id: 'theirs', bytes: 1 };
  let link;
  leader.fleet.join(b.facts, (control) => (link = b.connect(control)));
  await pass(0);
  a.files.set(file.id, file);
  leader.fleet.noteStored('a', file.id);
  leader.fleet.noteStored('b', 'own');
  link.worker.stored = async () => [{ ...file, bytes: 2 ** 50 }];
  expect(await leader.fleet.stored([file.id, 'own'])).toEqual([file]);
});
