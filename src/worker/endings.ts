import { formatBytes } from '../core/units.ts';
import type { Cause } from '../jailer/requests.ts';
import type { Ending, SandboxSpec } from './seam.ts';

export function endingFor(cause: Cause, { limits }: SandboxSpec): Ending {
  const details: Record<Cause, string> = {
    memory: `it went over its memory limit of ${formatBytes(limits.memoryBytes)}`,
    'host-memory': 'it held the most memory when all sandboxes together were at their limit (host.memory)',
    'host-disk': "it was filling the host's disk past the reserve (host.reserve.disk)",
  };
  return { reason: cause, detail: details[cause] };
}
