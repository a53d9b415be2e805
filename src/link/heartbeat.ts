import type { Socket } from 'node:net';

const MIN_SILENCE_MS = 3000;

/** How often a worker asks for its lease, which is also what keeps an idle link audible in both directions. */
export const beatMsOf = (leaseMs: number): number => Math.min(Math.max(leaseMs / 10, 100), 1000);

/**
 * Calls `onSilence` when nothing has come for a third of a lease, which leaves a worker time to find the next leader.
 * It counts looks and not time, so that a stall of this process is not blamed on the other end.
 */
export function watchForSilence(socket: Socket, leaseMs: number, onSilence: () => void): void {
  const beatMs = beatMsOf(leaseMs);
  let heardBytes = socket.bytesRead;
  let silentMs = 0;
  const timer = setInterval(() => {
    silentMs = socket.bytesRead === heardBytes ? silentMs + beatMs : 0;
    heardBytes = socket.bytesRead;
    if (socket.destroyed) clearInterval(timer);
    else if (silentMs >= Math.max(leaseMs / 3, MIN_SILENCE_MS)) onSilence();
  }, beatMs).unref();
}
