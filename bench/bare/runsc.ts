import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync, writeFileSync } from 'node:fs';
import { createInterface } from 'node:readline';
import { GUEST_USER } from '../../src/core/host-paths.ts';
import { randomHex } from '../../src/core/ids.ts';
import { ENVIRONMENT, ROOTFS } from '../image.ts';
import { execute } from '../program.ts';
import { RUNSC_FLAGS, runscPath } from '../runtimes.ts';
import type { Defer } from '../scope.ts';
import type { Output } from '../side.ts';
import type { BareGuest, BareRuntime } from './machine.ts';

/** In the agent's place: a Node process that answers each line, and runs the command in it if there is one. */
const ANSWERER = `readline.createInterface({ input: process.stdin }).on('line', (line) => {
  const text = JSON.parse(line);
  const { stdout = '', stderr = '' } = text ? child_process.spawnSync('/bin/bash', ['-l', '-c', text], { encoding: 'utf8' }) : {};
  fs.writeSync(1, JSON.stringify({ stdout, stderr }) + '\\n');
})`;

const SPEC = {
  ociVersion: '1.0.2',
  root: { path: ROOTFS, readonly: true },
  process: {
    args: ['node', '--v8-pool-size=1', '-e', ANSWERER],
    env: ENVIRONMENT,
    cwd: GUEST_USER.home,
    user: { uid: GUEST_USER.uid, gid: GUEST_USER.gid },
  },
  mounts: [
    { destination: '/proc', type: 'proc', source: 'proc' },
    { destination: '/tmp', type: 'tmpfs', source: 'tmpfs' },
  ],
  linux: { namespaces: ['pid', 'mount', 'ipc', 'uts', 'network'].map((type) => ({ type })) },
};

/** It is spared a cgroup, a disk and a user namespace of its own. */
export async function startBareRunsc(dir: string, defer: Defer): Promise<BareRuntime> {
  mkdirSync(dir);
  writeFileSync(`${dir}/config.json`, JSON.stringify(SPEC));
  const runsc = runscPath();
  const flags = [...RUNSC_FLAGS, '--overlay2=none', '--ignore-cgroups', `--root=${dir}/state`];

  async function start(...command: string[]): Promise<BareGuest> {
    const id = randomHex(6);
    const child = spawn(runsc, [...flags, ...command, `--bundle=${dir}`, id], { stdio: ['pipe', 'pipe', 'inherit'] });
    const exited = once(child, 'exit');
    const lines = createInterface({ input: child.stdout })[Symbol.asyncIterator]();
    const destroy = async (): Promise<void> => {
      if (child.exitCode === null) await execute(runsc, [...flags, 'kill', id, 'KILL']);
      await exited;
    };
    defer(destroy);
    const run = async (text: string): Promise<Output> => {
      child.stdin.write(`${JSON.stringify(text)}\n`);
      const { value, done } = await lines.next();
      if (done) throw new Error(`The guest of "runsc ${command[0]}" has ended`);
      return JSON.parse(value) as Output;
    };
    await run('');
    const checkpoint = async (directory: string): Promise<void> => {
      const options = [
        '--leave-running',
        '--compression=none',
        '--exclude-committed-zero-pages',
        `--image-path=${directory}`,
      ];
      await execute(runsc, [...flags, 'checkpoint', ...options, id]);
    };
    return { run, checkpoint, destroy };
  }
  return { boot: () => start('run'), restore: (directory) => start('restore', `--image-path=${directory}`) };
}
