import { type Command, InvalidArgumentError, Option } from 'commander';
import type { ApiClient } from '../../client/api-client.ts';
import { type Copy, copyIn, requireSource } from '../copying.ts';
import { connect, type ServerOptions } from '../find-server.ts';
import { mayNeedBuilding, untilBuilt } from '../first-use.ts';
import { collect, parseNumber, parseSize } from '../option-values.ts';
import type { CommandOptions } from '../remote-command.ts';
import { withCommandOptions } from './command-options.ts';

export interface SandboxOptions extends CommandOptions, ServerOptions {
  allow?: string[];
  copy?: string[];
  memory?: number;
  cpus?: number;
  policy?: string;
  template?: string;
  image?: string;
  dockerfile?: string;
  volume?: Volume[];
  filesOnly?: boolean;
}

interface Volume {
  name: string;
  path: string;
  readOnly?: boolean;
}

type Pair = Pick<Copy, 'source' | 'destination'>;

/** `FROM` or `FROM:TO`. A name that holds a colon needs the second form, with which the last colon divides. */
export function parsePair(text: string, fallback = './'): Pair {
  const colon = text.lastIndexOf(':');
  return colon < 0
    ? { source: text, destination: fallback }
    : { source: text.slice(0, colon), destination: text.slice(colon + 1) || fallback };
}

export function collectVolume(text: string, earlier: Volume[] = []): Volume[] {
  const [, name, path, mode] = /^([^:]+):(\/.*?)(?::(ro|rw))?$/is.exec(text) ?? [];
  if (/^[./~]/.test(text))
    throw new InvalidArgumentError('A volume goes by its name, not by a path here. To bring files in, use --copy.');
  if (!name || !path || path.includes(':'))
    throw new InvalidArgumentError('Expected NAME:PATH or NAME:PATH:ro, with an absolute path.');
  return [...earlier, { name, path, readOnly: mode === undefined ? undefined : mode.toLowerCase() === 'ro' }];
}

export async function templateOf(options: SandboxOptions): Promise<string | undefined> {
  const { template, image, dockerfile } = options;
  if (mayNeedBuilding(template)) await untilBuilt(await connect(options), template);
  if (image === undefined && dockerfile === undefined) return template;
  return (await import('../building/build-command.ts')).buildToRun(options);
}

export function inWorkdir(workdir: string | undefined, path: string): string {
  return workdir && !/^[/~]/.test(path) ? `${workdir}/${path}` : path;
}

/** Checks the sources of `--copy` at once, and gives the function that copies them in. */
export function plannedCopies(
  copy: string[] = [],
): (client: ApiClient, sandbox: string, where: Pick<CommandOptions, 'user' | 'workdir'>) => Promise<void> {
  const copies = copy.map((text) => parsePair(text));
  for (const { source } of copies) requireSource(source);
  return async (client, sandbox, { user, workdir }) => {
    for (const { source, destination } of copies)
      await copyIn(client, { sandbox, user, source, destination: inWorkdir(workdir, destination) });
  };
}

/** The options as the admin API takes them. */
export function sandboxRequest({ policy, cpus, memory, env, allow, template, volume, filesOnly }: SandboxOptions) {
  return {
    template,
    volumes: volume,
    policy,
    cpus,
    memoryBytes: memory,
    env,
    network: allow && { allowOut: allow },
    filesOnly,
  };
}

/** What `run` and `agent run` share. */
export function withSandboxOptions(command: Command): Command {
  return withCommandOptions(command)
    .addOption(
      new Option('--template <name>', 'start from this template (default: base)').conflicts(['image', 'dockerfile']),
    )
    .addOption(
      new Option('--image <reference>', 'start from an image in a registry, or a "docker save" file').conflicts(
        'dockerfile',
      ),
    )
    .option('--dockerfile <file>', 'build this Dockerfile, in its own directory, and start from that')
    .option('--files-only', 'boot it, without the memory of its snapshot or template')
    .option('--volume <name:path[:ro]>', 'mount a volume; repeatable', collectVolume)
    .option(
      '--allow <destination>',
      'let it reach a host[:port], a range or preset:npm, pip or apt; repeatable',
      collect,
    )
    .option('--copy <path[:to]>', 'first copy a file or a tree into the working directory; repeatable', collect)
    .option('--memory <size>', "a memory limit below the policy's, such as 512MiB", parseSize)
    .option('--cpus <number>', "a processor limit below the policy's, such as 0.5", parseNumber)
    .option('--policy <name>', 'the policy to run under');
}
