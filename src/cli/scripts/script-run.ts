import { writeFileSync } from 'node:fs';
import { parse } from 'node:path';
import type { ApiClient } from '../../client/api-client.ts';
import { sandboxHeaders } from '../../client/commands.ts';
import { StockadeError, tolerating } from '../../core/errors.ts';
import { beginsAsPng } from '../../core/png.ts';
import { terminalText } from '../../core/terminal-text.ts';
import { formatBytes, MiB } from '../../core/units.ts';
import { say } from '../../setup/progress.ts';
import { inWorkdir } from '../commands/sandbox-options.ts';
import { readScript, type Script } from './script.ts';

const TEMPLATE = 'code-interpreter-v1';
/** Where script_figures.py puts them. */
const FIGURES_DIR = '/tmp/.stockade-figures';
const MAX_FIGURES = 100;
const MAX_FIGURE_BYTES = 16 * MiB;
const PICTURE = /\.(png|jpe?g|gif|webp|svg|pdf|html)$/i;
const MAX_NAMED = 5;

interface Place {
  client: ApiClient;
  sandbox: string;
  user: string | undefined;
  workdir: string | undefined;
}

/** What `run` does about a script, before and after it has run as a command. */
export class ScriptRun {
  readonly #script: Script;
  #pictures: string[] = [];

  constructor(file: string) {
    this.#script = readScript(file);
  }

  get command(): string[] {
    return this.#script.command;
  }

  /** For a caller who has chosen none. */
  template(): string | undefined {
    const { library, path } = this.#script;
    if (!library) return undefined;
    say(`${terminalText(path)} imports ${library}, so it runs in the template ${TEMPLATE}`);
    return TEMPLATE;
  }

  async copyIn(place: Place): Promise<void> {
    const { client, sandbox, user, workdir } = place;
    await client.call('POST', '/files', {
      query: { path: inWorkdir(workdir, this.#script.path), username: user },
      headers: { ...sandboxHeaders(sandbox), 'Content-Type': 'application/octet-stream' },
      body: [this.#script.content],
    });
    this.#pictures = await picturesIn(place, workdir ?? '');
  }

  /** The sandbox chooses no name here, and replaces no file. */
  async saveFigures(place: Place): Promise<void> {
    const count = (await picturesIn(place, FIGURES_DIR)).length;
    if (count > MAX_FIGURES) say(`${count} figures were shown, and only the first ${MAX_FIGURES} are saved`);
    const stem = parse(this.#script.path).name;
    for (let figure = 1, number = 0; figure <= Math.min(count, MAX_FIGURES); figure++) {
      const png = await readFigure(place, figure);
      const save = (): boolean => writeFileSync(`${stem}-${++number}.png`, png, { flag: 'wx' }) ?? true;
      while (!tolerating(['EEXIST'], save));
      say(`saved a figure as ${terminalText(stem)}-${number}.png`);
    }
  }

  async nameWhatIsLost(place: Place): Promise<void> {
    const before = new Set(this.#pictures);
    const made = (await picturesIn(place, place.workdir ?? '')).filter((name) => !before.has(name));
    for (const name of made.slice(0, MAX_NAMED).map(terminalText))
      say(`${name} ends with the sandbox. To keep it, run with:  --take ${/^[\w.-]+$/.test(name) ? name : 'NAME'}`);
  }
}

/** None, if the directory or the sandbox has gone. */
async function picturesIn({ client, sandbox, user }: Place, path: string): Promise<string[]> {
  const call = { headers: sandboxHeaders(sandbox, user), json: { path } };
  const { entries = [] } = await client
    .call<{ entries?: { name: string }[] }>('POST', '/filesystem.Filesystem/ListDir', call)
    .catch(() => ({ entries: [] }));
  return entries.map(({ name }) => name).filter((name) => PICTURE.test(name));
}

async function readFigure({ client, sandbox, user }: Place, figure: number): Promise<Buffer> {
  const query = { path: `${FIGURES_DIR}/${figure}.png`, username: user };
  const pieces: Buffer[] = [];
  let room = MAX_FIGURE_BYTES;
  for await (const piece of await client.open('GET', '/files', { query, headers: sandboxHeaders(sandbox) })) {
    room -= piece.length;
    if (room < 0)
      throw new StockadeError(
        'too_large',
        `Figure ${figure} is larger than ${formatBytes(MAX_FIGURE_BYTES)}, the limit`,
      );
    pieces.push(piece);
  }
  const png = Buffer.concat(pieces);
  if (!beginsAsPng(png)) throw new StockadeError('invalid_argument', `Figure ${figure} is not a PNG`);
  return png;
}
