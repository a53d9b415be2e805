import { release } from 'node:os';
import { findRuntime } from '../core/tier-runtimes.ts';
import { hasOwnKernel, type Tier } from '../core/tiers.ts';
import { VERSION } from '../core/version.ts';
import { type Check, checkHost } from '../setup/host-checks.ts';
import { hostWarnings } from '../setup/host-warnings.ts';
import { checkInstalled } from '../setup/installed-checks.ts';
import { ofHost } from './findings/finding.ts';
import type { Finding } from './shapes.ts';

/** Of `stockade doctor`'s checks, the failures fail a review too, and the warnings are notes. */
export function hostFindings(checks: Check[]): Finding[] {
  return checks
    .filter(({ ok, warning }) => warning || !ok)
    .map(({ id, ok, found, fix }) => ofHost(ok ? 'note' : 'fail', `host:${id}`, `Doctor found: ${found}.`, fix));
}

/** What is wrong with the host, and the versions of all that makes the boundary. */
export async function examineHost(tier: Tier): Promise<{ findings: Finding[]; versions: Record<string, string> }> {
  const checks = [...checkHost(), ...checkInstalled(), ...(await hostWarnings())];
  return {
    findings: hostFindings(checks),
    versions: {
      stockade: VERSION,
      node: process.versions.node,
      kernel: `${release()} ${process.arch}`,
      runc: checks.find(({ id }) => id === 'packages')?.found.replace(/^runc version /, '') ?? '',
      ...(hasOwnKernel(tier) && findRuntime(tier)?.versions),
    },
  };
}
