import { findRuntime, type InstalledRuntime } from '../src/core/tier-runtimes.ts';
import type { KernelTier } from '../src/core/tiers.ts';

/** For the baselines. They have no network, like those under runc. */
export const RUNSC_FLAGS = ['--platform=systrap', '--network=none'];

/** Every side runs the programs that set-up has unpacked. */
export function runtimeOf(tier: KernelTier): InstalledRuntime {
  const runtime = findRuntime(tier);
  if (!runtime) throw new Error(`The tier is not set up. Run: ./stockade setup ${tier}`);
  return runtime;
}

export function runscPath(): string {
  return `${runtimeOf('gvisor').root}/usr/bin/runsc`;
}

/** For a server all of whose sandboxes are in the tier. */
export function configFor(tier: KernelTier, limits: object = {}): object {
  return { host: { emulateMicrovms: true }, policies: { default: { tier, limits } } };
}
