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
  /** Nobody is waiting for a `spare` one. */
  create: z.strictObject({ shape, limits, spare: z.boolean() }),
  /** A claimed slot outlives its server, until the deadline. */
  claim: z.strictObject({ slot, limits, deadlineMs: z.int().positive() }),
  destroy: z.strictObject({ slot }),
  freeze: z.strictObject({ slot, frozen: z.boolean() }),
  list: z.null(),
  disk: z.strictObject({ slot }),
  budget: z.strictObject({ memoryBytes: z.int().min(32 * MiB), reserveDiskBytes: z.int().min(0) }),
  /** Answers when all that was destroyed is also cleaned up. */
  settle: z.null(),
};

export interface JailerReplies {
  create: { slot: string };
  claim: undefined;
  destroy: undefined;
  freeze: undefined;
  list: { slot: string; alive: boolean }[];
  disk: { usedBytes: number; freeBytes: number; freeFiles: number };
  budget: undefined;
  settle: undefined;
}

/** The one thing that the jailer says unasked: to keep the host's reserve, it is killing a slot's commands. */
export interface Intervention {
  slot: string;
  resource: 'memory' | 'disk';
  /** The slot itself goes too. */
  ends: boolean;
}

/** The share of the memory budget at which the jailer steps in. */
export const SHED_AT = 0.9;

export type JailerMethod = keyof typeof JAILER_REQUESTS;
export type JailerRequest<M extends JailerMethod> = z.infer<(typeof JAILER_REQUESTS)[M]>;
export type SlotShape = z.infer<typeof shape>;
export type SlotLimits = z.infer<typeof limits>;
