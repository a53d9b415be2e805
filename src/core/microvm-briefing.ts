/** Where a microVM finds its files, all through one virtiofs device. A guest that is still booting has an empty `root`. */
export const SHARE = { tag: 'share', top: '/share', root: '/share/root', bundle: '/share/bundle' } as const;

/** Its serial ports. `monitor` is the agent's standard input and output. */
export const PORTS = { channel: 1, attention: 2, monitor: 3 } as const;

/** What the guest's `/init` has ready for the agent: mounts that move into the root, and the cgroup of its commands. */
export const PREPARED = { mounts: '/prepared', root: '/root', cgroup: '/sys/fs/cgroup/sandbox' } as const;

export interface RootTerms {
  sudo: boolean;
  sharedMemoryBytes: number;
  /** Those under the root, outermost first. The host enforces read-only, and the guest is told so that programs can see it. */
  mounts: { path: string; readOnly: boolean; setuid: boolean }[];
}

/** One line of JSON from the monitor to the agent, which then says the `id` on a line. The agent is a stored one. */
export interface Briefing {
  id: string;
  nowMs: number;
  /** In hex. */
  entropy: string;
  processes?: number;
  /** How many files virtiofsd can hold open for the guest's cache. */
  cachedFiles: number;
  /** Only for a guest that has none yet. */
  root?: RootTerms;
  /** It is about to be stored. Its programs stand still until the next briefing, so no copy's run on the old entropy and time. */
  hold?: boolean;
}

/** What the agent says when it is waiting for its first briefing. */
export const BOOTED = 'booted';
