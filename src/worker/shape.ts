import type { HostSettings } from '../config/config.ts';
import { hasOwnKernel } from '../core/tiers.ts';
import { MiB } from '../core/units.ts';
import type { SlotLimits, SlotShape } from '../jailer/requests.ts';
import type { Limits, Policy } from '../policy/policy.ts';
import type { Mounts } from './seam.ts';

/** What is fixed at boot. A warm slot serves any sandbox of the same shape. */
export function shapeOf(
  { image, volumes, shown }: Mounts,
  { tier, filesystem }: Policy,
  limits: Limits,
  host: HostSettings,
): SlotShape {
  const emulated = tier === 'microvm' && host.emulateMicrovms;
  return {
    tier,
    machine: hasOwnKernel(tier) ? { ...slotLimits(limits), cpus: Math.ceil(limits.cpus), emulated } : undefined,
    image: { base: image.base, layers: image.layers },
    volumes: volumes.map(({ volume, path, readOnly }) => ({ volume, path, readOnly })),
    shown,
    readOnlyRoot: filesystem.root !== 'writable',
    sudo: filesystem.sudo,
    diskBytes: limits.diskBytes,
    // Files in /dev/shm count as memory that no process can be killed for.
    sharedMemoryBytes: Math.min(256 * MiB, Math.floor(limits.memoryBytes / 4)),
  };
}

export function slotLimits({ cpus, memoryBytes, processes }: Limits): SlotLimits {
  return { cpus, memoryBytes, processes };
}
