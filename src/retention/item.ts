export const KINDS = [
  'templates',
  'snapshots',
  'paused',
  'running',
  'sessions',
  'deployments',
  'volumes',
  'history',
  'objects',
  'cache',
  'cold',
  'built-in',
  'logs',
  'orphans',
  'foreign',
] as const;

export type Kind = (typeof KINDS)[number];

/** `unused` is what can be made again, and `foreign` what another database left. The rest is users' data. */
export const TARGETS = ['unused', 'snapshots', 'paused', 'sessions', 'history', 'objects', 'logs', 'foreign'] as const;

export type Target = (typeof TARGETS)[number];

/** One thing that takes space. */
export interface Item {
  kind: Kind;
  id: string;
  name?: string;
  /** Unset for what is the server's. */
  project?: string;
  /** The layers, disks, memories and volumes that it keeps, which other items may share. */
  parts: string[];
  /** The built-in image under its layers, which is the server's. */
  base?: string;
  /** What it takes on this machine besides. */
  bytes?: number;
  coldBytes?: number;
  /** When it was last used, paused or ended. */
  usedAtMs?: number;
  /** The sandbox that it is, or was taken of. */
  sandbox?: { id: string; metadata: Record<string, string> };
  /** What must be asked for to prune it. Unset: no prune takes it. */
  target?: Target;
  /** How long it is kept after `usedAtMs`, and the setting that says so. */
  kept?: Period;
  /** Whether a sandbox or a pool needs it, or it has been used since it was listed. */
  isNeeded?(): boolean;
  /** Unset for what goes in bulk. It gives false if it finds the item needed after all. `why` completes "… because". */
  remove?(actor: string | undefined, why: string): Promise<boolean>;
}

export interface Period {
  ms: number;
  setting: string;
}

export type Sizes = ReadonlyMap<string, number>;

/** Gives each item what no earlier one has counted, so that the shares add up to what is on disk. */
export function shares(items: Item[], sizes: Sizes, counted = new Set<string>()): number[] {
  return items.map(({ parts, bytes = 0 }) => {
    let share = bytes;
    for (const part of parts) {
      if (!counted.has(part)) share += sizes.get(part) ?? 0;
      counted.add(part);
    }
    return share;
  });
}

export const sum = (numbers: number[]): number => numbers.reduce((total, number) => total + number, 0);

/** The share of each of `going` in what their deletion would free: nothing that another of `all` keeps. */
export function freedBy(going: Item[], all: Item[], sizes: Sizes): number[] {
  const isGoing = new Set(going);
  return shares(going, sizes, new Set(all.flatMap((item) => (isGoing.has(item) ? [] : item.parts))));
}
