import { readFileSync, writeFileSync } from 'node:fs';
import { release } from 'node:os';
import { describe, expect, onTestFinished, test } from 'vitest';
import { MiB } from '../src/core/units.ts';
import { whereabouts } from '../src/guest/probe/whereabouts.ts';
import { openCanary } from '../src/review/canary.ts';
import { promisesIn } from '../src/review/guarantees.ts';
import { LAYERS, reviewSchema } from '../src/review/shapes.ts';
import { gateControl } from '../src/sandboxes/gate-control.ts';
import { inspectProcess } from '../src/worker/inspection.ts';
import { auditOf, output, sandboxOn, useServer } from './support/fixtures.ts';
import { useResolver } from './support/outside.ts';
import { checksIn, idsOf, soundEvidence } from './support/review.ts';
import { scratchDirectory } from './support/scratch.ts';
import { keyOf, newValue, setSecret } from './support/secrets.ts';
import { attempt, run, until } from './support/server.ts';
import { clientOf } from './support/sessions.ts';
import { useUpstream } from './support/upstream.ts';

const ROOT = `${import.meta.dirname}/..`;
const HOOK_KEY = btoa(newValue());
const resolver = await useResolver({});
const [proxy, pinned, receiver] = [await useUpstream(), await useUpstream(), await useUpstream()];

const server = useServer({
  config: `
pools: []
gate: { resolvers: ["${resolver.address}"], proxy: "http://${proxy.via}" }
alerts: { denials: { count: 1, freeze: true }, limit: { freeze: true }, violation: { freeze: true } }
webhooks: [{ url: "http://${receiver.via}/hook", secret: whsec_${HOOK_KEY} }]
policies:
  small:
    limits: { cpus: 0.5, memory: 96MiB, disk: 16MiB, processes: 48, lifetime: 1s }
    unmatched: ask
  pinned: { network: [{ allow: "*.invalid", via: "${pinned.via}" }] }
  gvisor: { tier: gvisor, filesystem: { root: read-only, sudo: false }, limits: { processes: 128 } }
review:
  accept:
    - { policy: open, finding: any-host, reason: "It holds | nothing" }
`,
});

const review = (policy, template) => clientOf(server).review({ policy, template });
const checksOf = ({ layers }) => layers.flatMap(({ checks }) => checks);
const failuresOf = (result) => checksOf(result).filter(({ status }) => status === 'failed');

test('a review sends nothing, asks nobody and raises no alert, whatever the policy allows', async () => {
  const results = await Promise.all(['open', 'small', 'pinned'].map((policy) => review(policy)));
  expect(results.flatMap(failuresOf)).toEqual([]);
  for (const result of results)
    expect(idsOf(checksOf(result), 'passed')).toEqual(expect.arrayContaining(['gate', 'held']));
  expect([resolver.asked, proxy.connections, pinned.connections]).toEqual([[], 0, 0]);
  for (const type of ['alert', 'approval', 'sandbox.freeze']) expect(await auditOf(server, `type=${type}`)).toEqual([]);
  expect((await server.api('GET', '/stockade/v1/policy/suggestion')).body.empty).toBe(true);

  const small = results[1];
  expect(idsOf(checksOf(small), 'passed')).toEqual(expect.arrayContaining(['memory', 'processes', 'disk', 'deadline']));
  const entries = await auditOf(server, `sandbox=${small.sandboxes[0]}`);
  expect(entries.map(({ type }) => type)).toEqual(
    expect.arrayContaining(['network.deny', 'network.violation', 'sandbox.limit']),
  );
  expect(entries.filter(({ details }) => !details.review)).toEqual([]);

  // The same from an ordinary sandbox reaches each of them. A receiver gets its messages in order.
  for (const policy of ['open', 'pinned'])
    await attempt(await sandboxOn(server, { policy }), 'curl -s http://a.invalid/');
  const denied = await sandboxOn(server);
  await denied.commands.run('getent hosts a.invalid', { background: true }).catch(() => {});
  await until(() => receiver.received.length > 0, 'an alert');
  expect(JSON.parse(receiver.received[0].body).data.sandbox).toBe(denied.sandboxId);
  expect([resolver.asked[0], proxy.connections, pinned.connections]).toEqual(['a.invalid', 1, 1]);
});

test('a sealed sandbox gets no approval, credential or broker, whatever its gate asks for', async () => {
  const outcomes = (sealed) => {
    const given = async () => 'given';
    const sandboxes = { arrival() {}, find: () => ({ record: { id: 's', epoch: 1, sealed } }) };
    const others = { approvals: { ask: given }, secrets: { credential: given }, worker: { take: given } };
    const control = gateControl(() => ({ sandboxes, ...others, broker: { accept() {} } }));
    const calls = ['ask', 'credential', 'broker'].map((call) => control[call]({ id: 's', epoch: 1 }));
    return Promise.allSettled(calls).then((all) => all.map(({ status }) => status));
  };
  expect([await outcomes(undefined), await outcomes(true)]).toEqual([
    Array(3).fill('fulfilled'),
    Array(3).fill('rejected'),
  ]);
});

test('`strict` passes on an image with no Python, and its report is evidence that holds no secret', async () => {
  const { value } = await setSecret(server, 'forge', { hosts: ['api.test'] });
  const file = `${scratchDirectory()}/report.md`;
  const { status, stdout, stderr } = await server.cli(['review', 'strict', '--template', 'minimal', '--report', file]);
  expect([status, stderr], stdout).toEqual([0, '']);
  expect(stdout.match(/^[A-Z]+$/gm)).toEqual(LAYERS.map((name) => name.toUpperCase()));
  for (const label of ['If it fails', 'Next defence', "You'd know by"]) expect(stdout.split(label)).toHaveLength(9);
  expect(stdout).toMatch(/read +Memory: the kernel allows 2GiB; too large to try/);
  expect(stdout).toMatch(/note +shared-kernel \(nothing behind it\)/);

  const report = readFileSync(file, 'utf8');
  const rows = report.slice(report.indexOf('## Guarantees')).match(/^\|.*\| (passed|not run) \|/gm);
  expect(rows).toHaveLength(promisesIn(readFileSync(`${ROOT}/docs/guarantees.md`, 'utf8')).length);
  for (const row of [
    'strict has no root | passed',
    'Disk | not run',
    'Projects are apart | not run',
    `kernel | ${release().slice(0, 3)}`,
  ])
    expect(report).toContain(`| ${row}`);
  expect(report).toMatch(/Config \(SHA-256\) \| [0-9a-f]{64} /);
  for (const secret of [value, HOOK_KEY, server.key, receiver.via]) expect(report + stdout).not.toContain(secret);
  const [, head] = /Audit head afterwards \| (\S+)/.exec(report);
  expect((await server.cli(['audit', 'verify', '--head', head])).status).toBe(0);
});

test('a rule that is too wide exits with 1 until it is accepted, and the hash follows the config', async () => {
  const open = async () => {
    const { status, stdout } = await server.cli(['review', 'open', '--json']);
    return { status, ...reviewSchema.parse(JSON.parse(stdout)) };
  };
  const before = await open();
  expect([before.status, before.ok, failuresOf(before)]).toEqual([1, false, []]);
  expect(before.layers[1].findings.map(({ id, accepted }) => [id, accepted])).toEqual([
    ['any-host', 'It holds | nothing'],
    ['public-previews', undefined],
  ]);
  writeFileSync(
    server.configPath,
    `${server.config}    - { policy: open, finding: public-previews, reason: a demo }\n`,
  );
  expect((await server.cli(['reload'])).status).toBe(0);
  const after = await open();
  expect([after.status, after.ok, after.configSha256 === before.configSha256]).toEqual([0, true, false]);
});

test("a secret in a template's variables fails the review, and is only named", async () => {
  const { value } = await setSecret(server, 'baked', { hosts: ['api.test'] });
  const { snapshotId } = await (
    await sandboxOn(server, { envs: { TOKEN: value, NODE_OPTIONS: '--require /none' } })
  ).createSnapshot();
  const result = await review(undefined, snapshotId);
  expect(failuresOf(result)).toEqual([
    { id: 'secrets', status: 'failed', found: 'Found: the secret baked in the sandbox' },
  ]);
  expect([result.ok, result.policy, JSON.stringify(result).includes(value)]).toEqual([false, 'default', false]);
});

test('gVisor is probed as a kernel of its own', async () => {
  const result = await review('gvisor');
  expect(failuresOf(result)).toEqual([]);
  expect(idsOf(checksOf(result), 'passed')).toEqual(
    expect.arrayContaining(['kernel', 'seccomp', 'read-only', 'no-root', 'processes']),
  );
  expect([result.ok, result.versions.runsc]).toEqual([true, expect.any(String)]);
});

test('only an operator may review, and what cannot be reviewed is refused', async () => {
  await server.api('PUT', '/stockade/v1/projects/other', { body: {} });
  const post = (body, key) => server.api('POST', '/stockade/v1/reviews', { body, key });
  for (const fields of [{}, { role: 'admin', project: 'other' }])
    expect((await post({}, await keyOf(server, fields))).status).toBe(403);
  expect([(await post({ template: 'none' })).status, (await post({ polcy: 'open' })).status]).toEqual([404, 400]);
  expect(await server.cli(['review', 'nope'])).toMatchObject({
    status: 125,
    stderr: expect.stringContaining('no policy "nope"'),
  });
  const { paths } = (await server.api('GET', '/stockade/v1/openapi.json')).body;
  expect(JSON.stringify(paths['/stockade/v1/reviews'].post.responses[200])).toContain('whatStopsThemNext');
});

describe('where its guards are absent, the probe', () => {
  test('fails outside a sandbox', async () => {
    const canary = await openCanary();
    onTestFinished(canary.close);
    const dir = scratchDirectory();
    writeFileSync(`${dir}/file`, '');
    const sound = soundEvidence();
    const paths = { stat: [`${dir}/file`], open: [`${dir}/file`], create: [`${dir}/new`] };
    const look = { ...sound.look, ...paths, canary, knocks: [] };
    const { stdout } = await run(process.execPath, [`${ROOT}/dist/probe.cjs`, JSON.stringify(look)], { env: {} });
    const self = inspectProcess(process.pid);
    const inspection = { ...sound.inspection, processes: [self] };
    const seen = { sight: JSON.parse(stdout), host: whereabouts(), server: self, canaryHeard: canary.heard() };
    const evidence = { ...sound, ...seen, look, inspection };
    expect(idsOf(checksIn(evidence), 'failed')).toEqual(
      expect.arrayContaining(
        'namespaces system-calls sockets identity server host-loopback unseen controls read-only no-root'.split(' '),
      ),
    );
    expect(idsOf(checksIn({ ...evidence, policy: { ...sound.policy, tier: 'gvisor' } }), 'failed')).toContain('kernel');
  });

  test('finds the ways to root, and gets past limits, in a sandbox that has fewer', async () => {
    const sandbox = await sandboxOn(server);
    const node = '/.stockade/lib/ld.so --library-path /.stockade/lib /.stockade/bin/node';
    const probe = async (task) =>
      JSON.parse(await output(sandbox, `${node} /.stockade/probe.cjs '${JSON.stringify(task)}'`));
    const evidence = soundEvidence();
    const { waysUp } = await probe({ ...evidence.look, knocks: [] });
    expect(waysUp).toEqual(['sudo', 'setuid programs']);
    for (const [task, most] of Object.entries({ processes: 65, disk: 33 * MiB, memory: 272 * MiB }))
      evidence.hauls[task] = await probe({ task, most });
    expect(idsOf(checksIn(evidence), 'failed')).toEqual(['memory', 'processes', 'disk']);
  });
});
