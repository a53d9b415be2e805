import { z } from 'zod';
import { StockadeError } from '../core/errors.ts';
import { registryLoginSchema } from '../core/registry-login.ts';
import { quote } from '../dockerfile/expand.ts';
import { type Instruction, MAX_STEPS, type Plan, type Step } from '../dockerfile/plan.ts';
import { uploadHash, word } from './plan-schema.ts';

const e2bStep = z.object({
  type: z.string().max(64),
  args: z.array(word).max(2000).nullish(),
  filesHash: uploadHash.nullish(),
  force: z.boolean().nullish(),
});

export const e2bBuild = z.strictObject({
  fromImage: z.string().max(1024).nullish(),
  fromTemplate: z.string().max(1024).nullish(),
  fromImageRegistry: registryLoginSchema.nullish(),
  steps: z.array(e2bStep).max(MAX_STEPS).nullish(),
  startCmd: word.nullish(),
  readyCmd: word.nullish(),
  force: z.boolean().nullish(),
});

type E2bStep = z.output<typeof e2bStep>;

/** E2B expands variables in a value, and takes every other character as it is. */
const expanding = (value: string): string => value.replace(/["'\\]/g, '\\$&');

function instructionOf({ type, args, filesHash }: E2bStep): Instruction | string {
  const [first, second, owner, mode] = args ?? [];
  if (!args || !first) return 'has no arguments';
  switch (type.toUpperCase()) {
    case 'RUN':
      return { type: 'run', command: first, user: second || undefined };
    case 'USER':
      return { type: 'user', user: quote(first) };
    case 'WORKDIR':
      return { type: 'workdir', path: quote(first) };
    case 'ARG':
    case 'ENV': {
      if (args.length % 2 === 1) return 'needs a value for each name';
      const names = args.filter((_, index) => index % 2 === 0);
      const variables = names.map((name, at) => ({ name: quote(name), value: expanding(args[2 * at + 1] as string) }));
      return { type: 'env', variables };
    }
    case 'ADD':
    case 'COPY':
      if (!filesHash || !second) return 'needs a source, a destination and filesHash';
      return {
        type: 'copy',
        from: { type: 'upload', upload: filesHash, paths: [first] },
        ...{ destination: quote(second), owner: quote(owner ?? ''), mode: quote(mode ?? '') },
      };
    default:
      return 'is not RUN, COPY, ENV, USER or WORKDIR';
  }
}

function stepOf(step: E2bStep, index: number): Step {
  const instruction = instructionOf(step);
  if (typeof instruction === 'string')
    throw new StockadeError('invalid_argument', `Step ${index + 1}, ${JSON.stringify(step.type)}, ${instruction}`);
  const args = step.args ?? [];
  const shown =
    instruction.type === 'env'
      ? args.filter((_, at) => at % 2 === 0)
      : args.slice(0, instruction.type === 'copy' ? 2 : 1);
  return { ...instruction, label: [step.type.toUpperCase(), ...shown].join(' '), force: step.force ?? false };
}

export function planOf({ fromImage, fromTemplate, steps }: z.output<typeof e2bBuild>): Plan {
  if (fromImage && fromTemplate)
    throw new StockadeError('invalid_argument', 'A build starts from fromImage or from fromTemplate, and not both');
  const reference = fromImage || fromTemplate || 'base';
  const source = { type: fromImage ? ('image' as const) : ('template' as const), reference };
  return { stages: [{ source, label: `FROM ${reference}`, steps: (steps ?? []).map(stepOf) }] };
}
