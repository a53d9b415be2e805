import { mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { Sandbox, Template, Volume } from 'e2b';
import { afterEach, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { archive } from './support/archive.ts';
import { auditOf, output, useServer } from './support/fixtures.ts';
import { leftovers } from './support/leftovers.ts';
import { findMarkers } from './support/markers.ts';
import { ask, moveIn, RESIDENT, RESIDENT_IS_UP, whoIsIn } from './support/resident.ts';
import { run, STOCKADE, TestServer, until } from './support/server.ts';
import { clientOf, logOf, sessionOn, sh, untilPrinted } from './support/sessions.ts';
import { powerCycle } from './support/state.ts';
import { EMULATED, KERNEL_TIERS } from './support/tiers.ts';
import { useUpstream } from './support/upstream.ts';

const ADMIN = '/stockade/v1';
const FILES_ONLY = { 'stockade.start': 'files' };
const upstream = await useUpstream();

const configOf = (tier) => `
host: { ${EMULATED} }
pools: []
policies:
  default:
    tier: ${tier}
    limits: { cpus: 1, memory: 256MiB, disk: 256MiB }
    network: [{ allow: "site.test:80", via: "${upstream.via}" }]
    storage: { quota: 1MiB }
    volumes: [{ allow: "*" }]
    callerMayAllow: ["*:*"]
  dozing: { idle: 1s }
  modest: { filesystem: { sudo: false } }
  tiny: { limits: { memory: 192MiB } }
  changing: {}
  plain: { tier: container }
`;

/** One server, with what its tests ask of it. No sandbox outlasts a test. */
function useTier(tier) {
  const server = useServer({ config: configOf(tier) });
  const admin = (method, path, body) => server.api(method, ADMIN + path, { body });
  const listed = async () => (await admin('GET', '/sandboxes')).body;
  const memories = () => readdirSync(`${server.storeDir}/memories`);
  const pauseOf = async ({ sandboxId }) => (await listed()).find(({ id }) => id === sandboxId).paused;
  afterEach(async () => {
    for (const { id } of await listed()) await server.api('DELETE', `/sandboxes/${id}`);
    for (const { id } of (await admin('GET', '/snapshots')).body) await admin('DELETE', `/snapshots/${id}`);
  });
  return {
    ...{ server, admin, listed, memories, pauseOf },
    onDisk: (sandbox) => until(async () => (await pauseOf(sandbox))?.memoryIn === 'disk', 'the disk', 60_000),
    isSpent: () => until(() => memories().length === 0, 'the memory to go'),
    holdsNothing: () => until(() => Object.keys(leftovers(server)).length === 0, 'all slots to go'),
    eventsOf: ({ sandboxId }, type) => auditOf(server, `sandbox=${sandboxId}&type=${type}`),
    /** As if the runtime had been upgraded since. Gives the function that undoes it. */
    outdate(memory = memories()[0]) {
      const path = `${server.storeDir}/memories/${memory}/manifest.json`;
      const text = readFileSync(path, 'utf8');
      const manifest = JSON.parse(text);
      manifest.fingerprint[Object.keys(manifest.fingerprint)[0]] = 'an older one';
      writeFileSync(path, JSON.stringify(manifest));
      return () => writeFileSync(path, text);
    },
  };
}

async function reloadWith(server, text, replacement) {
  writeFileSync(server.configPath, server.config.replace(text, replacement));
  expect((await server.cli(['reload'])).status).toBe(0);
}

const HOLD_CONNECTION = `getent hosts site.test no.test >/dev/null; exec 5<>/dev/tcp/site.test/80; printf 'GET / HTTP/1.1\\r\\nHost: site.test\\r\\n\\r\\n' >&5; read -r line <&5; echo $line`;
const SERVE = `node -e 'http.createServer((_, reply) => reply.end("up")).listen(8000)' >/dev/null 2>&1 & until curl -s localhost:8000; do sleep 0.05; done`;
const ASK_BROKER = `curl -s -o /dev/null -w %{http_code} -H "X-API-Key: $SESSION_TOKEN" $CONTROL_PLANE_URL/nothing`;

function inEveryTier(tier, { server, listed, memories, pauseOf, isSpent, holdsNothing, eventsOf }) {
  test('a pause with connections open holds no process, outlasts a reboot of the host, and is spent by its resume', async () => {
    const sandbox = await server.create({ envs: { KEPT: 'yes' } });
    const resident = await moveIn(sandbox);
    expect(await ask(sandbox, `exec 4>>log; echo 1 >&4; ${HOLD_CONNECTION}`)).toContain('200 OK');
    await sandbox.pause();
    expect(await pauseOf(sandbox)).toMatchObject({ cause: 'request', memoryKept: true, memoryIn: 'disk' });
    const { headers } = await server.api('GET', `/sandboxes/${sandbox.sandboxId}`);
    expect(['tier', 'memory-kept', 'memory-in'].map((name) => headers.get(`stockade-${name}`))).toEqual([
      tier,
      'true',
      'disk',
    ]);
    await holdsNothing();
    await powerCycle(server);
    expect(memories()).toHaveLength(1);

    await sandbox.connect();
    expect(await ask(sandbox, 'echo $$ $mine; echo 2 >&4; cat log; curl -s site.test')).toBe(`${resident}1\n2\nok`);
    expect(await output(sandbox, 'echo $KEPT $E2B_SANDBOX_ID')).toBe(`yes ${sandbox.sandboxId}\n`);
    await isSpent();
    expect((await eventsOf(sandbox, 'sandbox.resume'))[0].details).toMatchObject({ memory: true, memoryIn: 'disk' });
  }, 240_000);

  test('a process carries on in each fork, which has its own identity, entropy and files, and the right time', async () => {
    const source = await server.create();
    const resident = await moveIn(source);
    await ask(source, 'exec 4>>log; echo source >&4');
    const all = [source, ...(await source.fork({ count: 2 }))];
    const seen = [];
    for (const sandbox of all) {
      const { sandboxId: id } = sandbox;
      const before = Date.now();
      const job = `echo $$ $mine; date +%s%3N; od -An -N16 -tx8 /dev/urandom; echo ${id} >&4; echo $(<log)`;
      const [who, now, random, log] = (await ask(sandbox, job)).split('\n');
      expect([`${who}\n`, log]).toEqual([resident, `source ${id}`]);
      expect(Number(now)).toBeGreaterThan(before - 1000);
      expect(Number(now)).toBeLessThan(Date.now() + 1000);
      const [own, session, token] = (await output(sandbox, 'echo $E2B_SANDBOX_ID $SESSION_ID $SESSION_TOKEN')).split(
        ' ',
      );
      expect([own, session]).toEqual([id, id]);
      seen.push(random, token, sandbox.envdAccessToken, sandbox.trafficAccessToken);
    }
    expect(new Set(seen).size).toBe(12);
    expect((await listed()).map((sandbox) => sandbox.tier)).toEqual([tier, tier, tier]);
    expect(memories()).toEqual([]);
  }, 240_000);
}

function pauses({ server, admin, memories, pauseOf, onDisk, isSpent, holdsNothing, eventsOf, outdate }) {
  const limitProject = (quotas) => {
    const none = Object.fromEntries(Object.keys(quotas).map((name) => [name, null]));
    onTestFinished(() => admin('PUT', '/projects/default', none));
    return admin('PUT', '/projects/default', quotas);
  };

  test('one that is on disk is in df and not in the memory quota, is metered on, and leaves no trace when killed', async () => {
    await limitProject({ maxMemoryBytes: 256 * 2 ** 20 });
    const sandbox = await server.create();
    const markers = { mine: (await moveIn(sandbox)).trim().split(' ')[1] };
    await sandbox.pause();
    const timeOf = async () => (await admin('GET', `/usage?by=session&session=${sandbox.sandboxId}`)).body[0];
    const paused = await timeOf();
    const other = await server.create();
    await expect(sandbox.connect()).rejects.toThrow('memory quota');
    await other.kill();
    expect((await admin('GET', '/storage')).body.find(({ id }) => id === 'paused').bytes).toBeGreaterThan(10e6);
    expect((await server.cli(['ls'])).stdout).toMatch(/paused \(disk\) .* gvisor /);
    expect(await timeOf()).toEqual(paused);
    await sandbox.connect();
    await output(sandbox, 'true');
    await isSpent();
    expect((await server.cli(['pause', sandbox.sandboxId])).stderr).toContain('memory and files on disk');
    const later = await timeOf();
    expect([later.cpuSeconds > paused.cpuSeconds, later.runningSeconds > paused.runningSeconds]).toEqual([true, true]);
    expect((await findMarkers(server, markers)).mine).toEqual([expect.stringContaining('/memories/')]);
    await sandbox.kill();
    expect([memories(), await findMarkers(server, markers)]).toEqual([[], {}]);
  });

  test('it goes to disk at its timeout, and a request wakes it', async () => {
    const sandbox = await server.create({ lifecycle: { onTimeout: 'pause', autoResume: true } });
    const resident = await moveIn(sandbox);
    await output(sandbox, SERVE);
    await sandbox.setTimeout(1);
    await onDisk(sandbox);
    await holdsNothing();
    const headers = {
      'E2b-Sandbox-Id': sandbox.sandboxId,
      'E2b-Sandbox-Port': '8000',
      'E2B-Traffic-Access-Token': sandbox.trafficAccessToken,
    };
    const preview = fetch(server.url, { headers }).then((reply) => reply.text());
    expect(await Promise.all([preview, whoIsIn(sandbox)])).toEqual(['up', resident]);
    expect(await eventsOf(sandbox, 'memory.store')).toHaveLength(1);
  });

  test('an idle one is frozen and then stored, keeps its deadline through a fork, and is deleted at it', async () => {
    const sandbox = await server.create({ policy: 'dozing' });
    const { endAt } = await sandbox.getInfo();
    const resident = await moveIn(sandbox);
    await onDisk(sandbox);
    expect((await eventsOf(sandbox, 'sandbox.pause')).at(-1).details).toMatchObject({ cause: 'idle', memoryIn: 'ram' });
    const [fork] = await sandbox.fork();
    expect(await whoIsIn(fork)).toBe(resident);
    await fork.kill();
    expect((await sandbox.getInfo()).endAt).toEqual(endAt);
    await onDisk(sandbox);
    await sandbox.setTimeout(1);
    await isSpent();
    await expect(sandbox.getInfo()).rejects.toThrow('not found');
  });

  test('memory that cannot be stored fails a pause or a snapshot, and stays frozen in RAM at a timeout', async () => {
    const sandbox = await server.create({ lifecycle: { onTimeout: 'pause' } });
    const resident = await moveIn(sandbox);
    await limitProject({ maxStorageBytes: 10e6 });
    await expect(sandbox.pause()).rejects.toThrow(/not paused.*storage quota.*keepMemory: false/);
    await expect(sandbox.createSnapshot()).rejects.toThrow(/not copied.*storage quota.*--files-only/);
    expect([await whoIsIn(sandbox), memories()]).toEqual([resident, []]);
    await sandbox.setTimeout(1);
    await until(async () => (await pauseOf(sandbox))?.notStoredBecause, 'the refusal');
    expect(await pauseOf(sandbox)).toMatchObject({
      memoryIn: 'ram',
      notStoredBecause: expect.stringContaining('quota'),
    });
    expect((await server.cli(['logs', sandbox.sandboxId])).stdout).toContain('stays frozen in RAM');
    await admin('PUT', '/projects/default', { maxStorageBytes: null });
    expect([await sandbox.pause(), (await pauseOf(sandbox)).memoryIn]).toEqual([true, 'disk']);
    await sandbox.connect();
    expect(await whoIsIn(sandbox)).toBe(resident);
  });

  test("another runtime's memory is refused and kept, and its files can be had", async () => {
    const sandbox = await server.create();
    const resident = await moveIn(sandbox);
    await sandbox.files.write('kept', 'yes');
    await sandbox.pause();
    const undo = outdate();
    await expect(sandbox.connect()).rejects.toThrow(/an older one.*onResume: 'reboot'/);
    undo();
    await sandbox.connect();
    expect(await whoIsIn(sandbox)).toBe(resident);
    await isSpent();
    await sandbox.pause();
    outdate();
    await sandbox.connect({ onResume: 'reboot' });
    expect([await sandbox.files.read('kept'), await whoIsIn(sandbox)]).toEqual(['yes', 'gone\n']);
    await isSpent();
  });

  test('a server that is killed in mid-pause leaves the sandbox running or paused, with its processes', async () => {
    const sandbox = await server.create();
    const resident = await moveIn(sandbox);
    const drafts = () => readdirSync(`${server.storeDir}/drafts`);
    let isOver = false;
    sandbox
      .pause()
      .catch(() => {})
      .finally(() => (isOver = true));
    await until(() => isOver || drafts().some((name) => name.endsWith('.memory')), 'the checkpoint');
    await server.signal('SIGKILL');
    await server.start();
    await sandbox.connect();
    expect(await whoIsIn(sandbox)).toBe(resident);
    await until(() => memories().length + drafts().length === 0, 'the sweep');
  });

  test('a server that is told to stop in mid-resume sees it through, since the files are already changing', async () => {
    const sandbox = await server.create();
    const resident = await moveIn(sandbox);
    await sandbox.commands.run('while :; do echo >>log; sleep 0.01; done', { background: true });
    await sandbox.pause();
    await holdsNothing();
    sandbox.connect().catch(() => {});
    await until(() => readdirSync(`${server.runDir}/slots`).length > 0, 'the restore');
    await server.signal('SIGTERM');
    await server.start();
    expect([await pauseOf(sandbox), await whoIsIn(sandbox)]).toEqual([undefined, resident]);
  });

  test('a command is told when a memory limit leaves its sandbox with files only', async () => {
    const sandbox = await server.create({ policy: 'tiny', lifecycle: { onTimeout: 'pause' } });
    await expect(output(sandbox, `perl -e '$_ = "x" x 400e6'`)).rejects.toThrow(
      /processes were lost because it went over its memory limit.*--files-only/,
    );
  });

  test("a session's agent carries on after a pause to disk", async () => {
    const command = sh('mine=$RANDOM$$; echo up $mine; read -r line; echo $line $mine');
    const session = await sessionOn(server, { command, stdin: true });
    const [, mine] = (await untilPrinted(server, session, 'up ')).split(' ');
    const { sessions } = clientOf(server);
    const { sandbox } = await sessions.get(session.id);
    await Sandbox.pause(sandbox, server.sdk);
    expect([(await sessions.get(session.id)).state, memories().length]).toEqual(['paused', 1]);
    await Sandbox.connect(sandbox, server.sdk);
    await sessions.input(session.id, { bytes: Buffer.from('still\n') });
    expect(await sessions.wait(session.id)).toMatchObject({ restarts: 0, ending: { exitCode: 0 } });
    expect((await logOf(server, session)).stdout).toBe(`up ${mine}still ${mine}`);
  });
}

function snapshots({ server, admin, memories, isSpent, eventsOf, outdate }) {
  const take = async ({ sandboxId }, body = {}) =>
    (await admin('POST', `/sandboxes/${sandboxId}/snapshots`, body)).body;
  const traces = async (sandbox) => [await sandbox.files.read('kept'), await whoIsIn(sandbox)];
  async function source(options) {
    const sandbox = await server.create(options);
    await sandbox.files.write('kept', 'yes');
    return { sandbox, resident: await moveIn(sandbox) };
  }

  test('a copy, a warm copy and a reset carry on from a snapshot, and the old token is good only in those', async () => {
    const { sandbox, resident } = await source();
    const made = await server.api('POST', `/sandboxes/${sandbox.sandboxId}/snapshots`, { body: { name: 'live' } });
    expect(made.headers.get('stockade-memory-kept')).toBe('true');
    expect((await admin('GET', '/snapshots')).body).toMatchObject([{ id: 'live', tier: 'gvisor', memoryKept: true }]);
    await admin('PUT', '/pools', { template: 'live', size: 1 });
    await server.poolsFull();
    const copy = await server.create({ template: 'live', envs: { NEW: 'one' } });
    expect([...(await traces(copy)), await output(copy, 'echo $NEW')]).toEqual(['yes', resident, 'one\n']);
    expect(await ask(copy, ASK_BROKER)).toBe('404');
    expect(await eventsOf(copy, 'broker.deny')).toHaveLength(1);
    await admin('PUT', '/pools', { template: 'live', size: 0 });

    const envs = { SESSION_TOKEN: await output(sandbox, 'printf %s $SESSION_TOKEN') };
    expect((await server.cli(['reset', '--files-only', copy.sandboxId, 'live'])).stderr).toContain('not kept');
    expect([...(await traces(copy)), await output(copy, ASK_BROKER, { envs })]).toEqual(['yes', 'gone\n', '401']);
    await copy.files.write('kept', 'changed');
    expect((await server.cli(['reset', copy.sandboxId, 'live'])).stderr).toContain('with its memory');
    expect(await traces(copy)).toEqual(['yes', resident]);
    await copy.kill();
    await Sandbox.deleteSnapshot('live', server.sdk);
    expect(memories()).toEqual([]);
  });

  test('memory is refused under other rights, sizes, mounts or runtimes, and the files can be had', async () => {
    const { sandbox, resident } = await source();
    const { id: template } = await take(sandbox);
    const volume = await Volume.create('extra', server.sdk);
    for (const [options, difference] of [
      [{ policy: 'modest' }, 'sudo: true, .* sudo: false'],
      [{ policy: 'strict' }, 'root: writable, .* root: read-only'],
      [{ policy: 'tiny' }, 'memory: 256MiB, .* memory: 192MiB'],
      [{ policy: 'plain' }, 'tier: gvisor, .* tier: container'],
      [{ volumeMounts: { '/mnt/v': volume } }, 'volumes: none, .* volumes: extra'],
    ]) {
      await expect(server.create({ template, ...options })).rejects.toThrow(
        new RegExp(`${difference}.*stockade.start`),
      );
    }
    const modest = await server.create({ template, policy: 'modest', metadata: FILES_ONLY });
    const reset = await admin('POST', `/sandboxes/${modest.sandboxId}/reset`, { snapshot: template });
    expect([reset.status, reset.body.message]).toEqual([409, expect.stringMatching(/sudo: false.*--files-only/)]);
    expect(await traces(modest)).toEqual(['yes', 'gone\n']);
    const undo = outdate();
    await expect(server.create({ template })).rejects.toThrow(/an older one.*--files-only/);
    const args = ['run', '--files-only', '--policy', 'plain', '--template', template, '--', 'cat', 'kept'];
    expect((await server.cli(args)).stdout).toBe('yes');
    undo();
    expect(await whoIsIn(await server.create({ template }))).toBe(resident);
  });

  test('a fork gets no processes that its policy no longer allows', async () => {
    const { sandbox } = await source({ policy: 'changing' });
    await reloadWith(server, 'changing: {}', 'changing: { filesystem: { sudo: false } }');
    expect((await sandbox.fork())[0].message).toMatch(/sudo changed from true to false.*--files-only/);
    const { stdout, stderr } = await server.cli(['fork', '--files-only', sandbox.sandboxId]);
    expect(stderr).toContain('memory was not kept');
    expect(await traces(await Sandbox.connect(stdout.trim(), server.sdk))).toEqual(['yes', 'gone\n']);
  });

  test('a copy has files only when that is asked for, or its source is frozen, paused or has volumes, and says so', async () => {
    await expect(server.create({ metadata: { 'stockade.copies': 'none' } })).rejects.toThrow('"files" or "memory"');
    const { sandbox: asking } = await source({ metadata: { 'stockade.copies': 'files' } });
    expect(await traces((await asking.fork())[0])).toEqual(['yes', 'gone\n']);
    const { sandbox } = await source({ volumeMounts: { '/mnt/v': await Volume.create('held', server.sdk) } });
    const asked = await server.cli(['snapshots', 'create', '--files-only', sandbox.sandboxId]);
    expect(asked.stderr).toMatch(/memory was not kept\n$/);
    const made = [await take(sandbox)];
    await admin('POST', `/sandboxes/${sandbox.sandboxId}/freeze`);
    made.push(await take(sandbox));
    await admin('POST', `/sandboxes/${sandbox.sandboxId}/thaw`);
    await sandbox.pause();
    made.push(await take(sandbox));
    expect(made).toMatchObject(
      ['has volumes', 'is frozen', 'is paused'].map((why) => ({
        memoryKept: false,
        notKeptBecause: expect.stringContaining(why),
      })),
    );
    expect((await eventsOf(sandbox, 'snapshot.create')).map(({ details }) => details.memory)).toEqual(
      Array(4).fill(false),
    );
    await sandbox.kill();
    expect(await traces(await server.create({ template: made[2].id }))).toEqual(['yes', 'gone\n']);
  });

  test('a backup and cold storage keep files only, say so, and refuse the memory with the way out', async () => {
    const { sandbox, resident } = await source({ template: 'minimal' });
    await take(sandbox, { name: 'old' });
    await sandbox.pause();
    const file = `${server.home}/backup`;
    expect((await server.cli(['backup', file])).stderr).toContain('and not the memory: 2');
    const errands = (await auditOf(server, 'type=sandbox.create')).filter(({ details }) => details.purpose);
    expect(new Set(errands.map(({ details }) => details.tier))).toEqual(new Set(['container']));
    const restored = new TestServer({ config: server.config });
    const args = [
      'restore',
      file,
      '--master-key-file',
      `${server.stateDir}/master.key`,
      '--data-dir',
      restored.dataDir,
    ];
    mkdirSync(restored.home);
    expect(await run(STOCKADE, args, { env: { HOME: restored.home } })).toMatchObject({ status: 0 });
    await restored.start();
    onTestFinished(() => restored.destroy(), 60_000);
    await expect(Sandbox.connect(sandbox.sandboxId, restored.sdk)).rejects.toThrow(/from a backup.*onResume/);
    await sandbox.connect();
    expect(await whoIsIn(sandbox)).toBe(resident);
    await sandbox.kill();
    expect((await archive(server, 'old')).body.memoryDropped).toBe(true);
    await isSpent();
    for (const [place, why] of [
      [restored, 'from a backup'],
      [server, 'cold storage'],
    ]) {
      await expect(place.create({ template: 'old' })).rejects.toThrow(new RegExp(`${why}.*stockade.start`));
      expect(await traces(await place.create({ template: 'old', metadata: FILES_ONLY }))).toEqual(['yes', 'gone\n']);
    }
  });
}

function startCommands({ server, admin, listed, memories, outdate }) {
  const create = (options) => server.create({ template: 'served', ...options });
  const makings = async () =>
    (await auditOf(server, 'type=sandbox.create')).filter(({ message }) => message.includes('served ahead')).length;
  const startedIn = async (sandbox) => (await ask(sandbox, 'printf %s $E2B_SANDBOX_ID')) === sandbox.sandboxId;
  beforeAll(() => {
    const template = Template().fromBaseImage().setStartCmd(`echo started >>~/log; ${RESIDENT}`, RESIDENT_IS_UP);
    return Template.build(template, 'served', server.sdk);
  });

  test("it runs once for all first creates, with nothing of a caller's, and can use each one's broker", async () => {
    const all = await Promise.all(
      ['a', 'b'].map((CALLER) => create({ envs: { CALLER }, lifecycle: { onTimeout: 'pause' } })),
    );
    const [first, second] = await Promise.all(all.map(whoIsIn));
    expect([second, await makings(), memories().length]).toEqual([first, 1, 1]);
    expect(await ask(all[0], `echo "[$CALLER]"; cat ~/log; ${ASK_BROKER}`)).toBe('[]\nstarted\n404');
    expect(await output(all[1], 'echo $CALLER')).toBe('b\n');
    await all[0].pause();
    await all[0].connect();
    expect(await ask(all[0], `echo $$ $mine; ${ASK_BROKER}`)).toBe(`${first}404`);
    await output(all[1], 'rm ~/log');
    await admin('POST', `/sandboxes/${all[1].sandboxId}/reset`, { snapshot: 'served' });
    expect(await ask(all[1], 'echo $$ $mine; cat ~/log')).toBe(`${first}started\n`);
  });

  test("it runs at boot when asked to, with volumes, and when a caller's rules need the gate's CA", async () => {
    const rules = { 'other.test': [{ transform: { headers: { 'X-A': 'b' } } }] };
    for (const options of [
      { metadata: FILES_ONLY },
      { volumeMounts: { '/mnt/v': await Volume.create('served', server.sdk) } },
      { network: { allowOut: ['other.test'], rules } },
    ]) {
      expect(await startedIn(await create(options))).toBe(true);
    }
  });

  test('it is made again when it is unusable, pruned or of a changed policy, and fills a pool', async () => {
    const residents = [await whoIsIn(await create())];
    const before = await makings();
    outdate();
    residents.push(await whoIsIn(await create()));
    const cached = (await admin('GET', '/storage?items=true')).body.find(({ id }) => id === 'cache').items;
    expect(cached.find(({ name }) => name === 'started').bytes).toBeGreaterThan(10e6);
    await server.cli(['prune']);
    expect(memories()).toEqual([]);
    await admin('PUT', '/pools', { template: 'served', size: 1 });
    await server.poolsFull();
    await server.cli(['prune']);
    residents.push(await whoIsIn(await create()));
    await reloadWith(server, 'quota: 1MiB', 'quota: 2MiB');
    await server.poolsFull();
    residents.push(await whoIsIn(await create()));
    expect([new Set(residents).size, (await makings()) - before, memories().length]).toEqual([4, 3, 1]);
    await admin('PUT', '/pools', { template: 'served', size: 0 });
  });

  test('it goes with its template, and runs at boot if it cannot be stored', async () => {
    await admin('PUT', '/projects/default', { maxStorageBytes: 1 });
    expect(
      await startedIn(
        await create({ policy: 'tiny' }).finally(() => admin('PUT', '/projects/default', { maxStorageBytes: null })),
      ),
    ).toBe(true);
    expect((await auditOf(server, 'type=memory.refuse')).map(({ message }) => message).join()).toContain(
      'will run in each sandbox',
    );
    for (const { id } of await listed()) await Sandbox.kill(id, server.sdk);
    expect(await server.cli(['templates', 'rm', 'served'])).toMatchObject({ stderr: '' });
    expect(memories()).toEqual([]);
  });
}

describe.each(KERNEL_TIERS)('in the tier %s,', (tier) => {
  const place = useTier(tier);
  inEveryTier(tier, place);
  // The control plane is the same for both, and emulation is slow.
  if (tier !== 'gvisor') return;
  describe('pauses:', () => pauses(place));
  describe('snapshots:', () => snapshots(place));
  describe('a start command:', () => startCommands(place));
});
