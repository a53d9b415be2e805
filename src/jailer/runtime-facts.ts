import { readFileSync } from 'node:fs';
import { StockadeError } from '../core/errors.ts';
import { findRuntime, type InstalledRuntime } from '../core/tier-runtimes.ts';
import type { KernelTier } from '../core/tiers.ts';

export function installedRuntime(tier: KernelTier): InstalledRuntime {
  const runtime = findRuntime(tier);
  if (runtime) return runtime;
  throw new StockadeError('unsupported', `The ${tier} tier is not installed`, {
    hint: `Run "stockade setup ${tier}".`,
  });
}

/** Gives a line of /proc/cpuinfo by its name. The file is slow to read, and so is read once, on first use. */
export function processorFacts(): (name: string) => string {
  let text: string | undefined;
  return (name) => {
    text ??= readFileSync('/proc/cpuinfo', 'utf8');
    return new RegExp(`^${name}\\s*: (.*)$`, 'm').exec(text)?.[1] ?? '';
  };
}
