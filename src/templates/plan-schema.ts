import { z } from 'zod';
import { MAX_VOLUME_MOUNTS } from '../core/image.ts';
import { KiB, MiB } from '../core/units.ts';
import { type Copy, MAX_STAGES, MAX_STEPS, type Plan, type Source, type Step } from '../dockerfile/plan.ts';
import { cString } from '../sandboxes/create-request.ts';

export const MAX_PLAN_BYTES = 4 * MiB;

export const uploadHash = z.string().regex(/^[0-9a-f]{64}$/, { error: 'expected 64 hex digits in small letters' });
export const word = cString.max(128 * KiB);
const words = z.array(word).max(1000);
const short = cString.min(1).max(1024);
const commandLine = z.union([word, words]);
const login = z.strictObject({ username: z.string().max(1024), password: z.string().max(64 * KiB) }).optional();
const place = { label: z.string().max(MiB), line: z.int().positive().optional() };

const source = z.discriminatedUnion('type', [
  z.strictObject({ type: z.literal('template'), reference: short }),
  z.strictObject({ type: z.literal('image'), reference: short, login }),
  z.strictObject({ type: z.literal('named'), reference: short, login }),
  z.strictObject({ type: z.literal('archive'), upload: uploadHash }),
  z.strictObject({ type: z.literal('stage'), index: z.int().min(0) }),
  z.strictObject({ type: z.literal('scratch') }),
]);

const copy = {
  from: z.discriminatedUnion('type', [
    z.strictObject({ type: z.literal('upload'), upload: uploadHash, paths: words.min(1) }),
    z.strictObject({ type: z.literal('source'), source, paths: words.min(1) }),
    z.strictObject({ type: z.literal('text'), name: short, text: z.string(), expands: z.boolean() }),
    z.strictObject({ type: z.literal('url'), url: word, checksum: word.optional() }),
  ]),
  destination: word,
  owner: word.optional(),
  mode: word.optional(),
  unpack: z.boolean().optional(),
  parents: z.boolean().optional(),
  exclude: words.optional(),
};

const mount = z.discriminatedUnion('type', [
  z.strictObject({ type: z.literal('cache'), target: word, id: word }),
  z.strictObject({ type: z.literal('tmpfs'), target: word }),
  z.strictObject({ type: z.literal('bind'), copy: z.strictObject(copy) }),
]);

const stepOf = <Type extends string, Shape extends z.ZodRawShape>(type: Type, shape: Shape) =>
  z.strictObject({ type: z.literal(type), ...shape, ...place, force: z.boolean().optional() });

const step = z.discriminatedUnion('type', [
  stepOf('run', {
    command: z.union([word, words.min(1)]),
    user: short.optional(),
    network: z.literal('none').optional(),
    mounts: z.array(mount).max(MAX_VOLUME_MOUNTS).optional(),
  }),
  stepOf('env', { variables: z.array(z.strictObject({ name: word, value: word })).max(1000) }),
  stepOf('arg', { name: short, value: word }),
  stepOf('user', { user: word }),
  stepOf('workdir', { path: word }),
  stepOf('shell', { shell: words.min(1) }),
  stepOf('entrypoint', { command: commandLine, keepsCmd: z.boolean() }),
  stepOf('cmd', { command: commandLine }),
  stepOf('copy', copy),
]);

function copiesOf(step: Step): Copy[] {
  if (step.type === 'copy') return [step];
  return step.type === 'run' ? (step.mounts ?? []).flatMap((each) => (each.type === 'bind' ? each.copy : [])) : [];
}

function sourcesOf({ source, steps }: Plan['stages'][number]): Source[] {
  return [source, ...steps.flatMap(copiesOf).flatMap(({ from }) => (from.type === 'source' ? from.source : []))];
}

export function uploadsOf({ stages }: Plan): string[] {
  const copied = stages.flatMap(({ steps }) => steps.flatMap(copiesOf).map(({ from }) => from));
  return [
    ...new Set([...copied, ...stages.flatMap(sourcesOf)].flatMap((from) => ('upload' in from ? from.upload : []))),
  ];
}

export const stepCount = ({ stages }: Plan): number => stages.reduce((sum, { steps }) => sum + steps.length, 0);

export const planSchema: z.ZodType<Plan> = z
  .strictObject({
    file: z.string().max(4096).optional(),
    escape: z.enum(['\\', '`']).optional(),
    stages: z
      .array(z.strictObject({ ...place, name: short.optional(), source, steps: z.array(step).max(MAX_STEPS) }))
      .min(1)
      .max(MAX_STAGES),
  })
  .refine((plan) => stepCount(plan) <= MAX_STEPS, { error: `a build may have ${MAX_STEPS} steps` })
  .refine(
    ({ stages }) =>
      stages.every((stage, index) => sourcesOf(stage).every((from) => from.type !== 'stage' || from.index < index)),
    { error: 'a stage may use only the stages before it' },
  );
