export const KINDS = [
  'templates',
  'snapshots',
  'paused',
  'running',
  'volumes',
  'cache',
  'cold',
  'built-in',
  'logs',
  'orphans',
  'foreign',
] as const;

export type Kind = (typeof KINDS)[number];

/** One thing that takes space. */
export interface Item {
  kind: Kind;
  id: string;
  name?: string;
  /** Unset for what is the server's. */
  project?: string;
  /** The layers, disks, volumes and bases that it keeps, which other items may share. */
  parts: string[];
  /** What it takes besides. */
  bytes?: number;
  usedAtMs?: number;
  /** The sandbox that it is, or was taken of. */
  sandbox?: { id: string; metadata: Record<string, string> };
  /** It needs no asking for: nothing uses it, and it can be made again. */
  isSpare?: boolean;
  /** A sandbox or a pool needs it, so no prune takes it. */
  isInUse?: boolean;
  expiresAtMs?: number;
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
