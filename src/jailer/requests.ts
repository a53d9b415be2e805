import { z } from 'zod';
import { GiB, MiB } from '../core/units.ts';

/** All that a server can ask of root. Requests name slots and sizes, never a path or a command line. */
const slot = z.string().regex(/^[0-9a-f]{12}$/);

const limits = z.strictObject({
  cpus: z.number().min(0.01).max(4096),
  memoryBytes: z.int().min(32 * MiB),
  processes: z.int().min(16).max(4_000_000),
});

/** What cannot change once a slot has booted. */
const shape = z.strictObject({
  image: z.string().regex(/^[a-z0-9][a-z0-9-]{0,63}$/),
  readOnlyRoot: z.boolean(),
  sudo: z.boolean(),
  diskBytes: z
    .int()
    .min(16 * MiB)
    .max(8192 * GiB),
  sharedMemoryBytes: z
    .int()
    .min(MiB)
    .max(64 * GiB),
});

export const JAILER_REQUESTS = {
  create: z.strictObject({ shape, limits }),
  /** A claimed slot outlives its server, until the deadline. */
  claim: z.strictObject({ slot, limits, deadlineMs: z.int().positive() }),
  destroy: z.strictObject({ slot }),
  list: z.null(),
  disk: z.strictObject({ slot }),
  /** What each slot's disk takes on the host. */
  footprints: z.null(),
  budget: z.strictObject({ memoryBytes: z.int().min(32 * MiB) }),
  /** Answers when all that was destroyed is also cleaned up. */
  settle: z.null(),
};

export interface JailerReplies {
  create: { slot: string };
  claim: undefined;
  destroy: undefined;
  list: { slot: string; alive: boolean }[];
  disk: { usedBytes: number; freeBytes: number; freeFiles: number };
  footprints: Record<string, number>;
  budget: undefined;
  settle: undefined;
}

export type JailerMethod = keyof typeof JAILER_REQUESTS;
export type JailerRequest<M extends JailerMethod> = z.infer<(typeof JAILER_REQUESTS)[M]>;
export type SlotShape = z.infer<typeof shape>;
export type SlotLimits = z.infer<typeof limits>;
