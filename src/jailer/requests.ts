import { z } from 'zod';
import { MAX_LAYERS, MAX_NAMED_FILES, MAX_VOLUME_MOUNTS, type Stored } from '../core/image.ts';
import { mountPathsProblem } from '../core/mount-paths.ts';
import { TIERS } from '../core/tiers.ts';
import { GiB, MiB } from '../core/units.ts';

/** All that a server can ask of root. Requests name slots, stored files and sizes, never a path of the host or a command line. */
const slot = z.string().regex(/^[0-9a-f]{12}$/);

const stored = z.string().regex(/^[0-9a-f]{24}$/);
const base = z.string().regex(/^[a-z0-9][a-z0-9-]{0,63}$/);
const diskBytes = z
  .int()
  .min(16 * MiB)
  .max(8192 * GiB);

const volumes = z
  .array(
    z.strictObject({
      volume: z.union([z.strictObject({ stored }), z.strictObject({ host: z.string().regex(/^\w[\w-]{0,127}$/) })]),
      path: z.string(),
      readOnly: z.boolean(),
    }),
  )
  .max(MAX_VOLUME_MOUNTS)
  .refine((mounts) => !mountPathsProblem(mounts.map(({ path }) => path)));

const limits = z.strictObject({
  cpus: z.number().min(0.01).max(4096),
  memoryBytes: z.int().min(32 * MiB),
  processes: z.int().min(16).max(4_000_000),
});

/** What cannot change once a slot has booted. */
const shape = z.strictObject({
  tier: z.enum(TIERS),
  /** What a kernel of its own is booted with. A container has none. */
  machine: z
    .strictObject({ cpus: z.int().min(1).max(4096), memoryBytes: limits.shape.memoryBytes, emulated: z.boolean() })
    .optional(),
  image: z.strictObject({ base: base.optional(), layers: z.array(stored).max(2 * MAX_LAYERS) }),
  volumes,
  shown: z.union([z.strictObject({ layer: stored }), z.strictObject({ base })]).optional(),
  readOnlyRoot: z.boolean(),
  sudo: z.boolean(),
  diskBytes,
  sharedMemoryBytes: z
    .int()
    .min(MiB)
    .max(64 * GiB),
});

export const JAILER_REQUESTS = {
  /** Nobody is waiting for a `spare` one. With `disk` it boots on that kept disk, and not a blank one. */
  create: z.strictObject({ shape, limits, spare: z.boolean(), disk: stored.optional() }),
  /** A claimed slot outlives its server, until its deadline, if it has one. With `keepAs`, its disk outlives it. */
  claim: z.strictObject({
    slot,
    limits,
    deadlineMs: z.int().positive().nullable(),
    freezeAtDeadline: z.boolean(),
    frozen: z.boolean(),
    keepAs: stored.optional(),
  }),
  /** For a frozen slot: answers when all that it has written is on the host's disk. */
  rest: z.strictObject({ slot }),
  destroy: z.strictObject({ slot }),
  /** Makes a layer of a slot's disk, a kept disk or a volume. */
  capture: z.strictObject({ source: z.union([z.strictObject({ slot }), z.strictObject({ stored })]), layer: stored }),
  createVolume: z.strictObject({ id: stored, diskBytes }),
  stored: z.array(stored).max(MAX_NAMED_FILES).nullable(),
  remove: z.strictObject({ id: base }),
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
  rest: undefined;
  capture: { bytes: number };
  createVolume: undefined;
  stored: Stored[];
  remove: undefined;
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
