/** All the fleet's waits, which follow from the length of a lease. */
export interface Timing {
  leaseMs: number;
  /** Between renewals. A worker that takes longer to answer one gets no new sandbox meanwhile. */
  renewEveryMs: number;
  /** After a lease's end: for the jailer to freeze, and for clocks that run at different rates. */
  marginMs: number;
  /** How long a call waits for a worker that is away. */
  patienceMs: number;
  /** By then a worker that has fallen silent is either back or lost. */
  verdictMs: number;
}

export function timingOf(leaseMs: number): Timing {
  const marginMs = Math.max(leaseMs / 4, 1000);
  const patienceMs = Math.min(leaseMs / 2, 5000);
  return { leaseMs, renewEveryMs: leaseMs / 4, marginMs, patienceMs, verdictMs: 2 * leaseMs + marginMs };
}
