import { spawn } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import type { TestProject } from 'vitest/node';
import { hostCommand, SYSTEM_PATH } from '../../../src/setup/host-command.ts';
import { installPackages } from '../../../src/setup/host-packages.ts';
import { copyCheckout } from '../checkout.ts';
import { copyNode } from '../nvm.ts';
import { startMirror } from './mirror.ts';
import { enter } from './namespaces.ts';

async function stageHome(home: string): Promise<void> {
  copyCheckout(`${home}/stockade`);
  await copyNode(home, { withNpm: true });
  // Compiling SQLite is the harder path, and fetches nothing from outside the registry. Unoptimised, it takes a fraction of the time.
  const settings = [
    'export npm_config_build_from_source=true CFLAGS=-O0 CXXFLAGS=-O0',
    'export npm_config_update_notifier=false npm_config_audit=false npm_config_fund=false npm_config_prefer_offline=true',
  ];
  for (const name of ['registry', 'cafile']) {
    const value = (await hostCommand(['npm', 'config', 'get', name])).trim();
    if (value !== 'null') settings.push(`export npm_config_${name}='${value}'`);
  }
  writeFileSync(`${home}/.npm-settings`, `${settings.join('\n')}\n`);
}

/** Makes the newcomer's machine out of this host, which it leaves as it was. */
export default async function setup(project: TestProject): Promise<() => Promise<void>> {
  process.env.DEBIAN_FRONTEND = 'noninteractive';
  await installPackages({ sudo: 'sudo', e2fsprogs: 'mkfs.ext4', procps: 'ps', git: 'git' });
  const scratch = mkdtempSync('/var/tmp/stockade-newcomer-');
  const mirror = await startMirror(scratch);
  await stageHome(`${scratch}/home`);
  // An instance is named after its data directory, and its cgroups are the host's.
  const user = `newcomer-${randomBytes(3).toString('hex')}`;
  const namespaces = ['--mount', '--pid', '--kill-child', '--mount-proc'];
  const pidMax = readFileSync('/proc/sys/kernel/pid_max', 'utf8').trim();
  const script = ['sh', `${import.meta.dirname}/enter-machine.sh`, scratch, user, `${scratch}/home`, pidMax];
  const holder = spawn('unshare', [...namespaces, ...script], {
    env: { PATH: SYSTEM_PATH },
    stdio: ['pipe', 'pipe', 'inherit'],
  });
  const ended = once(holder, 'exit');
  const teardown = async (): Promise<void> => {
    holder.stdin.end();
    await ended;
    mirror.close();
    rmSync(scratch, { recursive: true });
  };

  try {
    await Promise.race([once(holder.stdout, 'data'), ended]);
    if (holder.exitCode !== null) throw new Error("The newcomer's machine could not be made; see above");
    const machine = { pid: holder.pid as number, user, marker: mirror.marker };
    await enter(machine, ['sh', '-c', 'rm -rf /etc/apt/sources.list.d/* /var/lib/apt/lists/*']);
    for (const [name, text] of Object.entries(mirror.aptFiles)) await enter(machine, ['tee', `/etc/apt/${name}`], text);
    project.provide('machine', machine);
  } catch (error) {
    await teardown();
    throw error;
  }
  return teardown;
}
