import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { chmodSync, mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import type { TestProject } from 'vitest/node';
import { findRuntime, runtimeRecordPath } from '../../../src/core/tier-runtimes.ts';
import { hostCommand } from '../../../src/setup/host-command.ts';
import { run, until } from '../../support/server.ts';
import { CHECKOUT, copyCheckout } from '../checkout.ts';
import { copyNode } from '../nvm.ts';
import { GUEST_DIR, PORT_IS_OPEN, SPARE_TIERS, USER } from './guest-recipe.ts';
import { API_PORT, sshOptions } from './logins.ts';

const BOOT_TIMEOUT_MS = 300_000;

/** Each login is an SSH connection over a serial port, which QEMU offers on this namespace's loopback. */
const LOGIN_PORTS = { root: 2201, [USER.name]: 2202 };

async function makeHomeDisk(work: string): Promise<void> {
  const home = `${work}/home`;
  copyCheckout(`${home}/stockade`);
  // Copied last, the build is newer than its sources.
  await hostCommand(['cp', '-r', `${CHECKOUT}/dist`, `${home}/stockade/`]);
  await copyNode(home, { withNpm: false });
  // The guest has no mirror to set a tier up from.
  mkdirSync(`${home}/${SPARE_TIERS}`);
  await hostCommand(['cp', '-a', runtimeRecordPath('gvisor'), findRuntime('gvisor').root, `${home}/${SPARE_TIERS}`]);
  const owner = `${USER.uid}:${USER.uid}`;
  await hostCommand(['chown', '-R', owner, home]);
  chmodSync(home, 0o700);
  await hostCommand(['mkfs.ext4', '-q', '-E', `root_owner=${owner}`, '-d', home, `${work}/home.ext4`, '1G']);
  await hostCommand(['debugfs', '-w', '-R', 'rmdir lost+found', `${work}/home.ext4`]);
  await hostCommand(['debugfs', '-w', '-R', 'set_inode_field / mode 040700', `${work}/home.ext4`]);
}

function qemuArguments(work: string): string[] {
  // Under emulation, mitigations and the self-tests of ciphers cost much time and protect nothing.
  const kernelOptions =
    'root=/dev/vda rw console=ttyS0 quiet panic=-1 mitigations=off cryptomgr.notests no_timer_check';
  return [
    ...['-machine', 'q35', '-accel', 'tcg,thread=multi', '-cpu', 'qemu64', '-smp', '2', '-m', '3G'],
    ...['-nodefaults', '-no-user-config', '-nic', 'none', '-display', 'none', '-no-reboot'],
    ...['-kernel', `${GUEST_DIR}/kernel`, '-initrd', `${GUEST_DIR}/initrd`, '-append', kernelOptions],
    ...['-drive', `file=${GUEST_DIR}/root.ext4,format=raw,if=virtio,snapshot=on`],
    ...['-drive', `file=${work}/home.ext4,format=raw,if=virtio,cache=unsafe`],
    ...['-serial', `file:${work}/console`, '-device', 'virtio-rng-pci', '-device', 'virtio-serial-pci'],
    ...Object.entries(LOGIN_PORTS).flatMap(([user, port]) => [
      ...['-chardev', `socket,id=${user},host=127.0.0.1,port=${port},server=on,wait=off,nodelay=on`],
      ...['-device', `virtserialport,chardev=${user},name=${user}`],
    ]),
  ];
}

/** Boots the guest, and logs in as root and as the user. */
export default async function setup(project: TestProject): Promise<() => Promise<void>> {
  const work = mkdtempSync(`${tmpdir()}/stockade-vm-`);
  const children: ChildProcess[] = [];
  const ends: Promise<unknown>[] = [];
  const start = (...command: string[]): void => {
    const child = spawn('setpriv', ['--pdeathsig', 'KILL', ...command], { stdio: ['ignore', 'ignore', 'inherit'] });
    children.push(child);
    ends.push(once(child, 'exit'));
  };
  const waitFor = (look: () => unknown, what: string): Promise<unknown> =>
    until(
      () => {
        const ended = children.find((child) => (child.exitCode ?? child.signalCode) !== null);
        if (ended) throw new Error(`${ended.spawnargs[3]} ended while waiting for ${what}`);
        return look();
      },
      what,
      BOOT_TIMEOUT_MS,
    );
  const teardown = async (): Promise<void> => {
    for (const child of children.toReversed()) child.kill('SIGKILL');
    await Promise.all(ends);
    rmSync(work, { recursive: true });
  };
  const consoleText = (): string => readFileSync(`${work}/console`, 'utf8');

  writeFileSync(`${work}/console`, '');
  try {
    await makeHomeDisk(work);
    start('qemu-system-x86_64', ...qemuArguments(work));
    for (const [user, port] of Object.entries(LOGIN_PORTS)) {
      await waitFor(() => consoleText().includes(`${PORT_IS_OPEN} ${user}`), 'the guest to boot');
      const forward = user === 'root' ? ['-L', `127.0.0.1:${API_PORT}:127.0.0.1:${API_PORT}`] : [];
      start('ssh', '-M', '-N', '-p', String(port), ...forward, ...sshOptions(work, user));
    }
    for (const user of Object.keys(LOGIN_PORTS)) {
      const isIn = async () => (await run('ssh', ['-O', 'check', ...sshOptions(work, user)])).status === 0;
      await waitFor(isIn, `${user} to log in`);
    }
  } catch (error) {
    process.stderr.write(consoleText());
    await teardown();
    throw error;
  }
  project.provide('loginDir', work);
  return teardown;
}
