import type { NamedMount } from '../catalogue/template.ts';
import { StockadeError } from '../core/errors.ts';
import { hasOwnKernel } from '../core/tiers.ts';
import type { Draft } from '../sandboxes/sandbox.ts';
import type { Sandboxes } from '../sandboxes/sandboxes.ts';
import type { Volume } from './volume.ts';

/** A sandbox that has, or is getting, processes, wherever its memory is. */
export type Holder = Pick<Draft, 'id' | 'project' | 'policy' | 'volumes' | 'purpose' | 'paused' | 'frozen'> & {
  slot?: string;
};

const contains = (outer: string, inner: string): boolean => `${inner}/`.startsWith(`${outer}/`);

function shareFiles(a: NamedMount, b: NamedMount): boolean {
  if (a.hostPath && b.hostPath) return contains(a.hostPath, b.hostPath) || contains(b.hostPath, a.hostPath);
  return 'stored' in a.volume && 'stored' in b.volume && a.volume.stored === b.volume.stored;
}

function refusal(wanting: Holder, mount: NamedMount, holder: Holder, held: NamedMount): StockadeError {
  const who = holder.project === wanting.project ? `the sandbox ${holder.id}` : 'a sandbox of another project';
  const { tier } = (hasOwnKernel(wanting.policy.tier) ? wanting : holder).policy;
  return new StockadeError(
    'conflict',
    `The ${mount.hostPath ? 'host directory' : 'volume'} "${mount.name}" is mounted ${held.readOnly ? 'read-only' : 'writable'} ` +
      `in ${who}. File locks do not leave a ${tier} sandbox, so a writable volume has one holder`,
    { hint: 'Kill that sandbox or pause it with its files only, or mount the volume read-only in both.' },
  );
}

/** Among these are all that could keep it from a mount. */
export function rivalsOf({ volumes }: Holder, sandboxes: Sandboxes): Holder[] {
  const { index } = sandboxes;
  const groups = volumes.flatMap(({ volume, readOnly }) =>
    'stored' in volume
      ? [index.needing(volume.stored)]
      : [true, readOnly].map((writable) => index.withDirectories({ writable })),
  );
  return sandboxes.holders([...new Set(groups)].flatMap((group) => [...group]));
}

/**
 * A guest with its own kernel keeps its locks to itself, so it shares a volume only while nobody can write to it. The
 * server's workbenches do not count: like the host's own programs, they take no locks in any tier.
 */
export function requireSoleWriter(wanting: Holder, holders: Holder[]): void {
  if (wanting.purpose) return;
  for (const holder of holders) {
    if (holder.id === wanting.id || holder.purpose) continue;
    if (!hasOwnKernel(holder.policy.tier) && !hasOwnKernel(wanting.policy.tier)) continue;
    for (const mount of wanting.volumes) {
      const held = holder.volumes.find((other) => shareFiles(mount, other) && !(mount.readOnly && other.readOnly));
      if (held) throw refusal(wanting, mount, holder, held);
    }
  }
}

/** Whether it has the volume mounted, and is paused with memory that is on disk or may be on its way there. */
export function restsOn({ stored }: Volume, { paused, policy, volumes }: Holder): boolean {
  const isIt = ({ volume }: NamedMount): boolean => 'stored' in volume && volume.stored === stored;
  return paused?.memory === 'kept' && hasOwnKernel(policy.tier) && volumes.some(isIt);
}

/** Stored memory finds its open files again by name, so a change to them could cost a paused sandbox its processes. */
export function requireNoStoredMemory(volume: Volume, holders: Holder[]): void {
  const staysInRam = ({ slot, frozen, paused }: Holder): boolean =>
    slot !== undefined && (frozen ?? paused?.notStored) !== undefined;
  const holder = holders.find((one) => restsOn(volume, one) && !staysInRam(one));
  if (!holder) return;
  throw new StockadeError(
    'conflict',
    `The volume "${volume.name}" cannot be changed now: the sandbox ${holder.id} is paused to disk, and may have its files open`,
    { hint: 'Resume or kill that sandbox first.' },
  );
}
