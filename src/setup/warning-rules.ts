import type { InstalledRuntime } from '../core/tier-runtimes.ts';
import type { KernelTier } from '../core/tiers.ts';
import { type Check, warning } from './host-checks.ts';
import { ADVISE_AFTER_DAYS, DAY_MS } from './installed-checks.ts';
import { TIER_RECIPES } from './tier-recipes.ts';

const compareVersions = (a: string, b: string): number => a.localeCompare(b, 'en', { numeric: true });

/** Each list has the first release with the fix, of each series that got one. Later series were born with it. */
const RUNC_ESCAPES = [
  { cves: ['CVE-2024-21626'], fixedIn: ['1.1.12'] },
  { cves: ['CVE-2025-31133', 'CVE-2025-52565', 'CVE-2025-52881'], fixedIn: ['1.2.8', '1.3.3'] },
];

function hasFix(version: string, fixedIn: string[]): boolean {
  const series = version.replace(/\d+$/, '');
  const first = fixedIn.find((release) => release.startsWith(series)) ?? (fixedIn.at(-1) as string);
  return compareVersions(version, first) >= 0;
}

export interface RuncFacts {
  /** What `runc --version` prints. */
  banner: string;
  /** Of its package, if that is what runs. Distributions name there the fixes that they add to an old release. */
  changelog: string;
  /** What `apt-cache policy runc` prints. */
  aptPolicy: string;
}

export function runcWarnings({ banner, changelog, aptPolicy }: RuncFacts): Check[] {
  const version = /^runc version (\d+\.\d+\.\d+)/.exec(banner)?.[1];
  if (!version) return [];
  const open = RUNC_ESCAPES.flatMap(({ cves, fixedIn }) => (hasFix(version, fixedIn) ? [] : cves)).filter(
    (cve) => !changelog.includes(cve),
  );
  const [, installed, candidate] = /Installed: (\d\S*)\s+Candidate: (\d\S*)/.exec(aptPolicy) ?? [];
  const upgrade = candidate !== installed && `apt has runc ${candidate}, and ${installed} is installed`;
  const found = [
    open.length > 0 &&
      `runc ${version} predates the fixes for ${open.join(', ')}, and no changelog says that it has them`,
    upgrade,
  ].filter(Boolean);
  const fix = upgrade
    ? 'Run: sudo apt-get install runc'
    : 'Install a current runc, from your distribution or its makers.';
  return found.length > 0 ? [warning('old runc', found.join('; '), fix)] : [];
}

export function runtimeWarnings(tier: KernelTier, runtime: InstalledRuntime | undefined, nowMs: number): Check[] {
  if (!runtime) return [];
  const id = `old ${tier}`;
  const daysSince = (ms: number): number => Math.floor((nowMs - ms) / DAY_MS);
  if (runtime.revision < TIER_RECIPES[tier].revision)
    return [warning(id, 'an earlier Stockade installed it', `Run: stockade setup ${tier}`)];
  const unchecked = daysSince(runtime.installedAtMs);
  if (unchecked >= ADVISE_AFTER_DAYS)
    return [warning(id, `it has had no patches for ${unchecked} days`, `Run: stockade setup --refresh ${tier}`)];
  // gVisor's releases are named by their date.
  const released = /(?<!\d)(20\d\d)(\d\d)(\d\d)\./
    .exec(runtime.versions.runsc ?? '')
    ?.slice(1)
    .join('-');
  if (!released || !(daysSince(Date.parse(released)) > 365)) return [];
  const fix = 'Debian 13 offers no newer one, so keep the host kernel patched, and consider "tier: microvm".';
  return [warning(id, `this gVisor was released on ${released}, and lacks its makers' later fixes`, fix)];
}

export interface KernelFacts {
  running: string;
  bootedAtMs: number;
  /** Those in /boot. */
  installed: { release: string; changedAtMs: number }[];
  /** The text of /run/reboot-required.pkgs. */
  rebootRequiredBy: string;
}

/** What follows the numbers, such as `cloud-amd64`. A newer kernel of another flavour is not the one that would boot. */
const flavourOf = (release: string): string => release.replace(/^[\d.-]*(\+[^-]*)?[\d.-]*/, '');

export function rebootWarnings({ running, bootedAtMs, installed, rebootRequiredBy }: KernelFacts): Check[] {
  const newest = installed
    .filter(({ release }) => flavourOf(release) === flavourOf(running))
    .sort((a, b) => compareVersions(b.release, a.release))[0];
  const order = newest ? compareVersions(newest.release, running) : -1;
  const found =
    (order > 0 && `Linux ${newest?.release} is installed, and ${running} is running`) ||
    (order === 0 && (newest?.changedAtMs ?? 0) > bootedAtMs && `Linux ${running} has been replaced since it booted`) ||
    (/^linux-/m.test(rebootRequiredBy) && 'an update of the kernel has asked for a reboot');
  return found ? [warning('reboot', found, 'Reboot: until then, sandboxes share the unpatched kernel.')] : [];
}

export interface VirtualisationFacts {
  /** Whether microVMs can run here, on KVM. */
  runsMicrovms: boolean;
  isVirtualMachine: boolean;
  /** The `nested` parameter of each of KVM's drivers that is loaded. */
  nested: Record<string, string>;
}

export function nestingWarnings({ runsMicrovms, isVirtualMachine, nested }: VirtualisationFacts): Check[] {
  if (!runsMicrovms) return [];
  const id = 'nested virtualisation';
  const warnings = Object.entries(nested)
    .filter(([, value]) => /^[Y1]/.test(value))
    .map(([driver]) =>
      warning(
        id,
        `${driver} allows it, so a QEMU that has been taken over can reach more of KVM`,
        `Put "options ${driver} nested=0" in /etc/modprobe.d, and reboot.`,
      ),
    );
  if (!isVirtualMachine) return warnings;
  const found = "this host is a virtual machine, so microVMs rest on its hypervisor's less tested support for nesting";
  return [warning(id, found, 'Run the microvm tier on bare metal.'), ...warnings];
}
