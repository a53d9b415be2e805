import type { Command } from 'commander';
import { ADMIN } from '../../client/api-client.ts';
import { StockadeError } from '../../core/errors.ts';
import { formatBytes } from '../../core/units.ts';
import { copyIn, copyOut } from '../copying.ts';
import { report } from '../failure.ts';
import { connect, type ServerOptions } from '../find-server.ts';
import { parseSize } from '../option-values.ts';
import { print, printJson, printList } from '../output.ts';

interface VolumeRow {
  id: string;
  name: string;
  kind: 'volume' | 'host';
  writable: boolean;
  sizeBytes: number | null;
  usedBytes: number | null;
  sandboxes: string[];
}

type Options = ServerOptions & { json?: boolean };

async function list(options: Options): Promise<void> {
  const rows = await (await connect(options)).call<VolumeRow[]>('GET', `${ADMIN}/volumes`);
  printList(rows, options.json, 'There is no volume.', {
    NAME: (row) => row.name,
    KIND: (row) => (row.kind === 'host' ? `host directory${row.writable ? '' : ', read-only'}` : 'volume'),
    'ON DISK': (row) => (row.usedBytes === null ? '' : formatBytes(row.usedBytes)),
    LIMIT: (row) => (row.sizeBytes === null ? 'none' : formatBytes(row.sizeBytes)),
    SANDBOXES: (row) => String(row.sandboxes.length),
    ID: (row) => (row.kind === 'host' ? '' : row.id),
  });
}

async function create(name: string, options: Options & { size?: number }): Promise<void> {
  const json = { name, sizeBytes: options.size };
  const row = await (await connect(options)).call<VolumeRow>('POST', `${ADMIN}/volumes`, { json });
  if (options.json) printJson(row);
  else print(row.name);
}

async function remove(names: string[], options: Options): Promise<void> {
  const client = await connect(options);
  const removed: VolumeRow[] = [];
  for (const name of names) {
    try {
      const row = await client.call<VolumeRow>('DELETE', `${ADMIN}/volumes/${encodeURIComponent(name)}`);
      removed.push(row);
      if (!options.json) print(row.name);
    } catch (error) {
      process.exitCode = report(error);
    }
  }
  if (options.json) printJson(removed);
}

/** `NAME:PATH` is in a volume. A local name with a colon is written `./a:b`. */
function parseSide(text: string): { volume?: string; path: string } {
  const [, volume, path] = /^([\w-]+):(.*)$/s.exec(text) ?? [];
  return volume ? { volume, path: path || '/' } : { path: text };
}

async function copy(fromText: string, toText: string, options: ServerOptions): Promise<void> {
  const [from, to] = [parseSide(fromText), parseSide(toText)];
  const volume = from.volume ?? to.volume;
  if (!volume || (from.volume && to.volume))
    throw new StockadeError('invalid_argument', 'Exactly one of the two paths must be VOLUME:PATH');
  await (from.volume ? copyOut : copyIn)(await connect(options), { volume, source: from.path, destination: to.path });
}

export function addVolumes(program: Command): void {
  const volumes = program.command('volumes').description('keep files that outlive sandboxes, and share them');
  volumes
    .command('ls', { isDefault: true })
    .alias('list')
    .description("list the project's volumes, and the host directories that it may use")
    .option('--json', 'as JSON')
    .action(list);
  volumes
    .command('create')
    .description('make an empty volume')
    .argument('<name>', 'letters, digits, "-" and "_"')
    .option('--size <size>', 'the most that it can hold, such as 1GiB (default: volumes.size in the config)', parseSize)
    .option('--json', 'as JSON')
    .action(create);
  volumes
    .command('rm')
    .description('delete volumes that no sandbox has mounted, with all that is in them')
    .argument('<name...>', 'names or ids')
    .option('--json', 'as JSON')
    .action(remove);
  volumes
    .command('cp')
    .description('copy a file or a tree into or out of a volume')
    .argument('<from>', 'a local path, or VOLUME:PATH')
    .argument('<to>', 'the other kind; if it is a directory, the copy goes inside it')
    .action(copy);
}
