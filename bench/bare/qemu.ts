import { type ChildProcess, type StdioOptions, spawn } from 'node:child_process';
import { once } from 'node:events';
import * as fs from 'node:fs';
import { createInterface } from 'node:readline';
import type { Duplex } from 'node:stream';
import { hostPaths } from '../../src/core/host-paths.ts';
import { BOOTED, PREPARED, SHARE } from '../../src/core/microvm-briefing.ts';
import { listenFor } from '../../src/jailer/listener.ffi.ts';
import * as programs from '../../src/jailer/microvm/arguments.ts';
import { initramfs } from '../../src/jailer/microvm/monitor/initramfs.ts';
import { Qmp } from '../../src/jailer/microvm/monitor/qmp.ts';
import { fileInMemory, Ram } from '../../src/jailer/microvm/monitor/ram.ffi.ts';
import type { Machine } from '../../src/jailer/microvm/monitor-protocol.ts';
import { ENVIRONMENT, ROOTFS } from '../image.ts';
import { runtimeOf } from '../runtimes.ts';
import type { Defer } from '../scope.ts';
import type { Output } from '../side.ts';
import type { BareGuest, BareRuntime } from './machine.ts';

/** In the agent's place: it answers each line, and runs the command in it if there is one. */
const ANSWERER = `const fs = require('fs'), { execSync, spawnSync } = require('child_process');
for (const name of ['proc', 'dev']) execSync('/bin/mount -o rbind ${PREPARED.mounts}/' + name + ' ${SHARE.root}/' + name);
const env = Object.fromEntries(${JSON.stringify(ENVIRONMENT)}.map((pair) => pair.split('=')));
const line = Buffer.alloc(65536);
fs.writeSync(1, '${BOOTED}\\n');
for (;;) {
  const text = JSON.parse(line.toString('utf8', 0, fs.readSync(0, line)));
  const args = ['${SHARE.root}', '/bin/bash', '-l', '-c', text];
  const { stdout = '', stderr = '' } = text ? spawnSync('/bin/chroot', args, { env, encoding: 'utf8' }) : {};
  fs.writeSync(1, JSON.stringify({ stdout, stderr }) + '\\n');
}`;

/** Lays the tree out as the arguments expect it, in a mount namespace of its own. */
const ENTER = `top=$1; shift
while [ "$1" != -- ]; do mount --rbind -o ro "$1" "$top$2" || exit; shift 2; done; shift
exec chroot "$top" "$@"`;

/**
 * The same kernel, devices, Node and image, with QEMU's own migration to a file in its fastest format.
 * It is spared a container, a cgroup and a disk of its own.
 */
export async function startBareQemu(dir: string, defer: Defer, machine: Machine): Promise<BareRuntime> {
  const { root } = runtimeOf('microvm');
  const node = `${hostPaths.runtimes}/${fs.readdirSync(hostPaths.runtimes).find((name) => !name.includes('.'))}`;
  const binds = Object.entries({
    ...{ '/usr': `${root}/usr`, '/boot': `${root}/boot`, '/proc': '/proc', '/dev': '/dev' },
    ...{ [SHARE.root]: ROOTFS, [`${SHARE.top}/runtime`]: root },
    ...{ [`${SHARE.bundle}/bin`]: `${node}/bin`, [`${SHARE.bundle}/lib`]: `${node}/lib` },
  });
  for (const path of [...binds.map(([target]) => target), '/run']) fs.mkdirSync(dir + path, { recursive: true });
  for (const name of ['lib', 'lib64']) fs.symlinkSync(`usr/${name}`, `${dir}/${name}`);
  fs.writeFileSync(`${dir}${SHARE.bundle}/agent.cjs`, ANSWERER);
  const kernel = fs.readdirSync(`${root}/usr/lib/modules`)[0] as string;
  const tscKhz = Math.round(Number(/^bogomips\s*: (.*)/m.exec(fs.readFileSync('/proc/cpuinfo', 'utf8'))?.[1]) * 500);

  function enter(command: string[], stdio: StdioOptions): ChildProcess {
    const pairs = binds.flatMap(([target, source]) => [source, target]);
    return spawn('unshare', ['--mount', 'sh', '-c', ENTER, 'sh', dir, ...pairs, '--', ...command], { stdio });
  }

  async function start(checkpointed?: string): Promise<BareGuest> {
    const plan = { machine, kernel, tscKhz, hasVolumes: false, restore: checkpointed ? { processes: 0 } : undefined };
    fs.rmSync(dir + programs.FILES_SOCKET, { force: true });
    const [socket, ram] = [
      listenFor(0, dir + programs.FILES_SOCKET),
      new Ram(programs.ramBytes(machine.memoryBytes)).fd,
    ];
    const fds: Record<programs.QemuFd, number | 'pipe'> = {
      ...{ qmp: 'pipe', monitor: 'pipe', ram, kvm: fs.openSync(machine.emulated ? '/dev/null' : '/dev/kvm', 'r+') },
      ...{ toGuest: fs.openSync('/dev/null', 'r'), fromGuest: fs.openSync('/dev/null', 'w') },
      attention: fs.openSync('/dev/null', 'r'),
      initramfs: fileInMemory(checkpointed ? Buffer.alloc(0) : initramfs(kernel, root)),
    };
    const virtiofsd = enter(
      [programs.VIRTIOFSD, ...programs.virtiofsdArguments(plan)],
      ['ignore', 'ignore', 'ignore', socket],
    );
    const qemu = enter(
      [programs.QEMU, ...programs.qemuArguments(plan)],
      ['ignore', 'ignore', 'inherit', ...programs.QEMU_FDS.map((name) => fds[name])],
    );
    for (const fd of [socket, ...Object.values(fds)]) if (fd !== 'pipe') fs.closeSync(fd);
    const exited = Promise.all([qemu, virtiofsd].map((child) => once(child, 'exit')));
    const destroy = async (): Promise<void> => {
      for (const child of [qemu, virtiofsd]) child.kill('SIGKILL');
      await exited;
    };
    defer(destroy);

    const [qmp, port] = [new Qmp(qemu.stdio[3] as Duplex), qemu.stdio[4] as Duplex];
    const lines = createInterface({ input: port })[Symbol.asyncIterator]();
    const hear = async (): Promise<string> => (await lines.next()).value ?? Promise.reject(new Error('QEMU has ended'));
    const run = async (text: string): Promise<Output> => {
      port.write(JSON.stringify(text));
      return JSON.parse(await hear()) as Output;
    };
    // The file has a second name in QEMU's tree.
    const migrate = async (command: 'migrate' | 'migrate-incoming', directory: string): Promise<void> => {
      fs.appendFileSync(`${directory}/memory`, '');
      fs.linkSync(`${directory}/memory`, `${dir}/run/memory`);
      const completed = await qmp.migrate(command, '/run/memory');
      fs.unlinkSync(`${dir}/run/memory`);
      if (!completed) throw new Error(`QEMU's "${command}" failed`);
      await qmp.run('cont');
    };
    await qmp.open('mapped-ram');
    await qmp.run('migrate-set-parameters', { 'max-bandwidth': 2 ** 40 });
    if (checkpointed) await migrate('migrate-incoming', checkpointed).then(() => run(''));
    else for (let line = await hear(); line !== BOOTED; line = await hear()) console.error(line);
    const checkpoint = (directory: string): Promise<void> => qmp.run('stop').then(() => migrate('migrate', directory));
    return { run, checkpoint, destroy };
  }
  return { boot: () => start(), restore: start };
}
