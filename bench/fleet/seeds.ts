import { type SandboxId, sha256 } from '../../src/core/ids.ts';

export const MAX_MESSAGE_BYTES = 64 * 1024 * 1024;
export const TEAMS = 10;

export const workerName = (number: number): string => `worker-${number}`;

/** The leader and the workers each work this out, so the sandboxes need not be made one by one. */
export function seedOf(number: number, workers: number): { id: SandboxId; worker: number; slot: string } {
  const hash = sha256(String(number));
  return { id: `s${hash.slice(0, 19)}` as SandboxId, worker: number % workers, slot: hash.slice(-12) };
}
