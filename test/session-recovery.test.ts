import { expect, onTestFinished, test } from 'vitest';
import { guestPids, ofEachProcess, useServer } from './support/fixtures.ts';
import { run, STOCKADE, TestServer, until } from './support/server.ts';
import { clientOf, logOf, sessionOn, sh, untilPrinted } from './support/sessions.ts';
import { powerCycle } from './support/state.ts';

const config = 'pools: []\nsessions: { log: 64MiB }\n';
const server = useServer({ config });
const api = () => clientOf(server).sessions;
const lines = (count) => Array.from({ length: count }, (_, index) => `${index + 1}\n`).join('');

function guestsNamed(word) {
  const pids = guestPids(server);
  return ofEachProcess('cmdline').filter(({ pid, text }) => pids.includes(pid) && text.includes(word));
}

test('across kill -9 of the server, a follower gets every byte once', async () => {
  const count = 2_000_000;
  const session = await sessionOn(server, { command: sh(`seq ${count}; exit 7`) });
  const following = logOf(server, session, { follow: true });
  await until(async () => (await api().get(session.id)).logEnd > 2 ** 20, 'some output');
  await server.signal('SIGKILL');
  await server.start();
  expect((await following).stdout === lines(count)).toBe(true);
  expect(await api().get(session.id)).toMatchObject({ restarts: 0, ending: { exitCode: 7 } });
});

test('output and an exit that come while no server runs are not missed', async () => {
  const script = `trap 'echo meanwhile >&2; exit 5' USR1; echo ready; while :; do sleep 0.05; done # the-agent`;
  const session = await sessionOn(server, { command: sh(script) });
  await untilPrinted(server, session, 'ready');
  await server.signal('SIGTERM');
  process.kill(Math.min(...guestsNamed('the-agent').map(({ pid }) => pid)), 'SIGUSR1');
  await until(() => guestsNamed('the-agent').length === 0, 'the agent to exit');
  await server.start();
  expect(await api().wait(session.id)).toMatchObject({ restarts: 0, ending: { reason: 'exited', exitCode: 5 } });
  expect(await logOf(server, session)).toMatchObject({ stdout: 'ready\n', stderr: 'meanwhile\n' });
});

test('after a reboot a running session goes on from its files, and a frozen or ended one does not start', async () => {
  const request = { command: sh('echo half > work; sync work .; echo ready; sleep 600'), resume: ['cat', 'work'] };
  const [running, frozen, stopped] = await Promise.all([0, 1, 2].map(() => sessionOn(server, request)));
  for (const session of [running, frozen, stopped]) await untilPrinted(server, session, 'ready');
  await server.api('POST', `/stockade/v1/sandboxes/${frozen.sandbox}/freeze`);
  await api().stop(stopped.id);
  await powerCycle(server);
  expect(await api().wait(running.id)).toMatchObject({ restarts: 1, ending: { exitCode: 0 } });
  expect((await logOf(server, running)).stdout).toBe('ready\nhalf\n');
  expect((await api().wait(frozen.id)).ending.reason).toBe('frozen');
  expect((await api().get(stopped.id)).ending.reason).toBe('stopped');
  expect(String(await api().inspect(stopped.id, (sandbox) => api().readFile(sandbox, 'work')))).toBe('half\n');
  await until(
    async () => (await server.api('GET', '/stockade/v1/sandboxes')).body.length === 0,
    'no sandbox to be left',
  );
});

test('a backup holds a running session, which after a restore waits to be resumed', async () => {
  const session = await sessionOn(server, {
    template: 'minimal',
    command: sh('echo half > work; echo ready; sleep 600'),
    resume: sh('cat work; echo more >> work'),
  });
  await untilPrinted(server, session, 'ready');
  const file = `${server.home}/all.backup`;
  expect((await server.cli(['backup', file])).stderr).toContain('sessions: 1');
  const place = Object.assign(new TestServer({ config }), { key: server.key });
  onTestFinished(() => place.destroy(), 60_000);
  const args = ['restore', file, '--master-key-file', `${server.stateDir}/master.key`, '--data-dir', place.dataDir];
  expect(await run(STOCKADE, args, { env: { HOME: server.home } })).toMatchObject({ status: 0 });
  await place.start();
  const { sessions } = clientOf(place);
  expect((await sessions.wait(session.id)).ending.message).toContain('restored from a backup');
  for (const _ of [1, 2]) await sessions.resume(session.id).then(() => sessions.wait(session.id));
  expect((await logOf(place, session)).stdout).toBe('ready\nhalf\nhalf\nmore\n');
});

test('a server that is stopped with its sandboxes does not bring their agents back', async () => {
  const session = await sessionOn(server, { command: ['sleep', '600'] });
  await server.api('POST', '/stockade/v1/server/stop', { body: { killSandboxes: true } });
  await server.exited;
  await server.start();
  expect(await api().get(session.id)).toMatchObject({ state: 'ended', ending: { reason: 'stopped' } });
});
