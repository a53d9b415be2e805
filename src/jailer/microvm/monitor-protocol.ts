import type { RootTerms } from '../../core/microvm-briefing.ts';
import type { SlotShape } from '../requests.ts';

export type Machine = NonNullable<SlotShape['machine']>;

/** The monitor's descriptors, from 3 on. Those that a start has no use for lead to /dev/null. */
export const DONATIONS = [
  'requests',
  'memoryOut',
  'memoryIn',
  'kvm',
  'toGuest',
  'fromGuest',
  'attention',
  'toGuestBothWays',
  'fromGuestBothWays',
  'attentionBothWays',
] as const;
export type Donation = (typeof DONATIONS)[number];

export const donated = (name: Donation): number => 3 + DONATIONS.indexOf(name);

/** Inside the slot's user namespace. Neither can enter the share, and neither can signal or trace the other. */
export const IDS = { monitor: 65_532, qemu: 65_533 };

export interface Plan {
  machine: Machine;
  /** The version that names the kernel's files. */
  kernel: string;
  /** The rate of the host's time-stamp counter, which an emulated guest sees and cannot measure. */
  tscKhz: number;
  /** Something other than the guest may change its files. */
  hasVolumes: boolean;
  /** To carry on from `memoryIn`. Without it the guest boots, and waits for a root. */
  restore?: { processes: number; root?: RootTerms };
}

/** Memory is restored by the monitor that stored it, so this is a stored format. */
export interface MonitorRequests {
  /** Answers when the guest's agent has. */
  start: Plan;
  /** Stops the guest, sends its memory to whoever has connected to `memoryOut`, and gives the number of bytes. */
  save: null;
  carryOn: null;
}
