import { execFile } from 'node:child_process';
import * as fs from 'node:fs';
import { release, uptime } from 'node:os';
import { gunzipSync } from 'node:zlib';
import { tolerating } from '../core/errors.ts';
import { findRuntime, KERNEL_TIERS, tierProblem } from '../core/tier-runtimes.ts';
import { type Check, readHostFile } from './host-checks.ts';
import { SYSTEM_PATH } from './host-command.ts';
import {
  type KernelFacts,
  nestingWarnings,
  type RuncFacts,
  rebootWarnings,
  runcWarnings,
  runtimeWarnings,
  type VirtualisationFacts,
} from './warning-rules.ts';

const UNREADABLE = ['ENOENT', 'EACCES'];

/** Empty if the program is missing. */
function outputOf(program: string, ...args: string[]): Promise<string> {
  const options = { env: { PATH: SYSTEM_PATH, LC_ALL: 'C' }, timeout: 10_000 };
  return new Promise((resolve) => execFile(program, args, options, (_, stdout) => resolve(stdout)));
}

async function runcFacts(): Promise<RuncFacts> {
  const banner = outputOf('runc', '--version');
  // One that was installed by hand comes first on the path, and the package says nothing of it.
  if (['sbin', 'bin'].some((dir) => fs.existsSync(`/usr/local/${dir}/runc`)))
    return { banner: await banner, changelog: '', aptPolicy: '' };
  const packed = tolerating(UNREADABLE, () => fs.readFileSync('/usr/share/doc/runc/changelog.Debian.gz'));
  const aptPolicy = await outputOf('apt-cache', 'policy', 'runc');
  return { banner: await banner, changelog: packed ? gunzipSync(packed).toString() : '', aptPolicy };
}

function kernelFacts(): KernelFacts {
  const names = tolerating(UNREADABLE, () => fs.readdirSync('/boot')) ?? [];
  return {
    running: release(),
    bootedAtMs: Date.now() - uptime() * 1000,
    // dpkg gives a file the mtime of its build.
    installed: names
      .filter((name) => /^vmlinuz-\d/.test(name))
      .map((name) => ({ release: name.slice('vmlinuz-'.length), changedAtMs: fs.lstatSync(`/boot/${name}`).ctimeMs })),
    rebootRequiredBy: readHostFile('/run/reboot-required.pkgs'),
  };
}

function virtualisationFacts(): VirtualisationFacts {
  const nested = ['kvm_intel', 'kvm_amd'].map((name) => [name, readHostFile(`/sys/module/${name}/parameters/nested`)]);
  return {
    runsMicrovms: !tierProblem('microvm', { emulateMicrovms: false }),
    isVirtualMachine: /^flags\s*:.* hypervisor\b/m.test(readHostFile('/proc/cpuinfo')),
    nested: Object.fromEntries(nested),
  };
}

/** What weakens the boundaries on this host. It reads only, and needs neither privilege nor the network. */
export async function hostWarnings(): Promise<Check[]> {
  return [
    ...runcWarnings(await runcFacts()),
    ...KERNEL_TIERS.flatMap((tier) => runtimeWarnings(tier, findRuntime(tier), Date.now())),
    ...rebootWarnings(kernelFacts()),
    ...nestingWarnings(virtualisationFacts()),
  ];
}
