import { StockadeError } from '../core/errors.ts';
import { formatBytes, KiB } from '../core/units.ts';
import { Flags, invalid, jsonForm, parseSwitch, splitPair, splitWords, unsupported } from './arguments.ts';
import type { CommandLine, CopySource, Instruction, Mount } from './plan.ts';
import type { StageScope } from './stage-scope.ts';
import { joinOpenings, type Statement } from './statements.ts';

/** Linux passes no longer argument to a program. */
const MAX_COMMAND_BYTES = 128 * KiB;
const ALIASES = new Map([
  ['dst', 'target'],
  ['destination', 'target'],
  ['src', 'source'],
  ['readonly', 'ro'],
  ['readwrite', 'rw'],
]);
const MOUNT_OPTIONS = new Map([
  ['bind', ['target', 'source', 'from', 'ro', 'rw']],
  ['cache', ['target', 'id', 'sharing', 'mode', 'uid', 'gid', 'ro', 'rw']],
  ['tmpfs', ['target', 'size']],
]);
const NO_SECRETS =
  'A build is given no secrets. Store the token with "stockade secrets set", and build with a --policy whose rule for that host has a credential.';

function bindMount(options: Map<string, string>, target: string, scope: StageScope): Mount[] {
  if (parseSwitch('rw', options.get('rw') ?? 'false') || !parseSwitch('ro', options.get('ro') ?? 'true'))
    throw unsupported('A writable bind mount', 'COPY the files in a stage of their own, and COPY --from its results.');
  const stage = options.get('from');
  const source = options.get('source') || '.';
  const from: CopySource | undefined = stage
    ? { type: 'source', source: scope.sourceNamed(stage), paths: [source] }
    : scope.select({ patterns: [scope.variables.expand(source)] });
  return from ? [{ type: 'bind', copy: { from, destination: target } }] : [];
}

function parseMount(text: string, scope: StageScope): Mount[] {
  const options = new Map(
    text.split(',').map((field) => {
      const [name, value = ''] = splitPair(field);
      return [ALIASES.get(name.toLowerCase()) ?? name.toLowerCase(), value];
    }),
  );
  const type = options.get('type')?.toLowerCase() ?? 'bind';
  options.delete('type');
  if (type === 'secret') throw unsupported('A secret mount', NO_SECRETS);
  if (type === 'ssh') throw unsupported('An ssh mount', `Fetch over HTTPS. ${NO_SECRETS}`);
  const known = MOUNT_OPTIONS.get(type);
  if (!known) throw invalid(`There is no mount of type ${type}`, 'Use bind, cache or tmpfs.');
  const other = [...options.keys()].find((name) => !known.includes(name));
  if (other !== undefined) throw unsupported(`"${other}" in a ${type} mount`, `It takes ${known.join(', ')}.`);
  const target = options.get('target');
  if (!target) throw invalid('A mount needs a target', 'Add target=PATH.');
  if (type === 'bind') return bindMount(options, target, scope);
  return [type === 'cache' ? { type, target, id: options.get('id') || target } : { type: 'tmpfs', target }];
}

/** /dev/shm is in no layer. Nothing there can be executed, so the interpreter is started as the kernel would start it. */
function scriptCommand(script: string, line: number): CommandLine {
  const [interpreter, argument] = script
    .slice(2, script.indexOf('\n'))
    .trim()
    .split(/\s+(.*)/);
  if (!interpreter) throw invalid('The #! line names no program');
  const start = 'printf %s "$1" >"$0" && shift && exec "$@" "$0"';
  return ['/bin/sh', '-c', start, `/dev/shm/line-${line}`, script, interpreter, ...(argument ? [argument] : [])];
}

function commandOf(text: string, { heredocs, line }: Statement): CommandLine {
  const [first] = heredocs;
  if (!first) return jsonForm(text) ?? text;
  if (joinOpenings(splitWords(text, '\\')).length > 1)
    return [text, ...heredocs.map((heredoc) => heredoc.text + heredoc.name)].join('\n');
  return first.text.startsWith('#!') ? scriptCommand(first.text, line) : first.text || ':';
}

export function runInstruction(statement: Statement, scope: StageScope): Instruction {
  const flags = new Flags('RUN', statement.text, ['mount', 'network', 'security', 'device'], scope.escape);
  const network = flags.one('network')?.toLowerCase() ?? 'default';
  if (network !== 'default' && network !== 'none')
    throw unsupported(`--network=${network}`, 'Remove it, and name what the step must reach with --allow or --policy.');
  const privilege = flags.all('device').length > 0 ? '--device' : `--security=${flags.one('security') ?? 'sandbox'}`;
  if (privilege !== '--security=sandbox')
    throw unsupported(privilege, 'Every step runs in a sandbox, with no devices or privileges of the host. Remove it.');
  const command = commandOf(flags.rest, statement);
  if (command.length === 0) throw invalid('RUN needs a command');
  if ([command].flat().some((part) => Buffer.byteLength(part) >= MAX_COMMAND_BYTES)) {
    throw new StockadeError('too_large', `The command is longer than ${formatBytes(MAX_COMMAND_BYTES)}`, {
      hint: 'COPY it as a script, and run that.',
    });
  }
  const mounts = flags.all('mount').flatMap((text) => parseMount(text, scope));
  return { type: 'run', command, ...(network === 'none' && { network }), ...(mounts.length > 0 && { mounts }) };
}
