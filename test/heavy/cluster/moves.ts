import { readdirSync, writeFileSync } from 'node:fs';
import { Sandbox } from 'e2b';
import { expect, onTestFinished, test } from 'vitest';
import { TestWorker } from '../../support/cluster-members.ts';
import { output, sandboxOn } from '../../support/fixtures.ts';
import { volumeOn } from '../../support/volumes.ts';

export async function operate(release, ...words) {
  const { status, stdout, stderr } = await release.cli(['workers', ...words]);
  expect(status, stderr).toBe(0);
  return stdout;
}

/** Keeps new sandboxes off these workers while `task` runs. */
export async function avoiding(release, names, task) {
  const mark = (verb, request) =>
    Promise.all(
      names.map(async (name) => {
        const { status, body } = await release.api('POST', `/stockade/v1/workers/${name}/${verb}`, { body: request });
        expect(status, body?.message).toBeLessThan(300);
      }),
    );
  await mark('drain', { mode: 'finish', timeoutMs: 3_600_000 });
  return task().finally(() => mark('uncordon'));
}

/** A sandbox with a file and a process. `state` gives what is left of them. */
export async function withTraces(release, policy) {
  const sandbox = await sandboxOn(release, { policy, timeoutMs: 600_000 });
  await sandbox.commands.run('echo kept >note; setsid --fork sleep 999 >/dev/null 2>&1; until pgrep sleep; do :; done');
  return { sandbox, id: sandbox.sandboxId, state: () => output(sandbox, 'cat note; pgrep -c sleep; true') };
}

export function moveTests(release) {
  test('gVisor runs in a pod, and a paused sandbox resumes on another worker with its memory', async () => {
    const { sandbox, id, state } = await withTraces(release, 'kernel');
    expect(await output(sandbox, 'dmesg | head -1')).toContain('gVisor');
    const first = await release.workerOf(id);
    await sandbox.pause();
    await avoiding(release, [first], () => Sandbox.connect(id, release.sdk));
    expect(await state()).toBe('kept\n1\n');
    expect([first, await release.workerOf(id)].sort()).toEqual(release.workers.map(({ name }) => name).sort());
  });

  test('a volume is on the claim, and what one worker wrote to it the other reads', async () => {
    const before = readdirSync(release.claimDir, { recursive: true });
    const options = { policy: 'writer', volumeMounts: { '/mnt/v': (await volumeOn(release)).name } };
    expect(readdirSync(release.claimDir, { recursive: true }).length).toBeGreaterThan(before.length);
    const writer = await sandboxOn(release, options);
    await writer.commands.run('echo shared >/mnt/v/note');
    const first = await release.workerOf(writer.sandboxId);
    await writer.kill();
    const reader = await avoiding(release, [first], () => sandboxOn(release, options));
    expect(await reader.files.read('/mnt/v/note')).toBe('shared\n');
    expect(await release.workerOf(reader.sandboxId)).not.toBe(first);
  });

  test('a plain machine joins with a token that works once, and runs a sandbox', async () => {
    release.workerConfigPath = `${release.home}/worker.yaml`;
    release.workerFlags = [];
    writeFileSync(release.workerConfigPath, '{}');
    const [machine, second] = ['machine', 'second'].map((name) => new TestWorker(release, name));
    onTestFinished(async () => {
      await Promise.all([machine.destroy(), second.destroy()]);
      await operate(release, 'rm', '--force', 'machine');
    });
    await machine.start();
    await expect(Object.assign(second, { token: machine.token }).start()).rejects.toThrow(/second ended: .*token/s);
    const pods = release.workers.map(({ name }) => name);
    const sandbox = await avoiding(release, pods, () => sandboxOn(release));
    expect([await output(sandbox, 'echo outside'), await release.workerOf(sandbox.sandboxId)]).toEqual([
      'outside\n',
      'machine',
    ]);
  });

  test('a drain moves a running sandbox with its memory', async () => {
    const { id, state } = await withTraces(release, 'kernel');
    const first = await release.workerOf(id);
    onTestFinished(() => operate(release, 'uncordon', first));
    await operate(release, 'drain', first);
    expect(await state()).toBe('kept\n1\n');
    expect(await release.workerOf(id)).not.toBe(first);
  });
}
