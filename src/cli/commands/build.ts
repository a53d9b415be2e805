import { type Command, Option } from 'commander';
import type { BuildOptions } from '../building/build-command.ts';
import { collect, collectVariable, parseNumber, parseSize } from '../option-values.ts';
import { addTemplates } from './templates.ts';

const FOR_DOCKERFILES = ['file', 'buildArg', 'target'];
const SOURCES = ['image', 'archive', 'tools'];

function source(flags: string, description: string): Option {
  const option = new Option(flags, description);
  return option.conflicts([...FOR_DOCKERFILES, ...SOURCES.filter((name) => name !== option.name())]);
}

export function addBuild(program: Command): void {
  program
    .command('build')
    .description('build a template from a Dockerfile, an image or a list of tools')
    .argument('[directory]', 'what COPY takes files from (default: the current directory)')
    .option('-t, --tag <name[:tag]>', "the template's name; repeatable, for further tags", collect)
    .option('-f, --file <path>', 'the Dockerfile, or - for stdin (default: the one in the directory)')
    .option('--build-arg <NAME[=value]>', 'set an ARG; repeatable', collectVariable)
    .option('--target <stage>', 'build this stage, and not the last')
    .addOption(source('--image <reference>', 'take an image from a registry as it is'))
    .addOption(source('--archive <file>', 'take the output of "docker save" as it is; - for stdin'))
    .addOption(source('--tools <list>', 'make an image with only these, such as python,curl,git').argParser(collect))
    .option('--username <name>', 'for the registry of --image (default: what "docker login" has saved)')
    .option('--password-stdin', 'read its password or token from stdin')
    .option('--no-cache', 'run every step again')
    .option('--pull', 'ask the registry again what each tag means')
    .option('--policy <name>', 'the policy that the steps run under')
    .option('--allow <destination>', 'let the steps reach a host[:port] or a range; repeatable', collect)
    .option('--start <command>', 'a shell command that each sandbox starts in the background')
    .option('--ready <command>', 'a shell command that must pass before a sandbox is handed over')
    .option('--cpus <number>', "its sandboxes' processor limit, within their policy", parseNumber)
    .option('--memory <size>', "its sandboxes' memory limit, within their policy", parseSize)
    .option('--json', 'print the result as JSON')
    .action(async (directory: string | undefined, options: BuildOptions) => {
      await (await import('../building/build-command.ts')).buildCommand(directory, options);
    });
  addTemplates(program);
}
