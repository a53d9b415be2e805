import { type Command, InvalidArgumentError } from 'commander';
import { ADMIN, type ApiClient } from '../../client/api-client.ts';
import type { Link } from '../../client/previews.ts';
import { StockadeError } from '../../core/errors.ts';
import { say } from '../../setup/progress.ts';
import { connect } from '../find-server.ts';
import { collect, parseCount, parseSandboxId } from '../option-values.ts';
import { SharedTerminal } from '../shared-terminal.ts';
import { printLink } from './forward.ts';
import { createHeld } from './run.ts';
import { type SandboxOptions, templateOf } from './sandbox-options.ts';

interface DesktopOptions extends SandboxOptions {
  resolution?: { width: number; height: number };
  dpi?: number;
  json?: boolean;
}

const FOR_NEW_ONES = ['template', 'policy', 'allow'] as const;

function parseResolution(text: string): DesktopOptions['resolution'] {
  const [, width, height] = /^(\d{1,5})[x×](\d{1,5})$/i.exec(text) ?? [];
  if (width) return { width: Number(width), height: Number(height) };
  throw new InvalidArgumentError('Expected a width and a height, such as 1280x800.');
}

async function show(client: ApiClient, id: string, { resolution, dpi, json }: DesktopOptions): Promise<void> {
  const path = `${ADMIN}/sandboxes/${id}/desktop/links`;
  printLink(await client.call<Link>('POST', path, { json: { ...resolution, dpi } }), json);
}

async function showExisting(id: string, options: DesktopOptions): Promise<void> {
  const misplaced = FOR_NEW_ONES.find((name) => options[name] !== undefined);
  if (misplaced)
    throw new StockadeError('invalid_argument', `--${misplaced} is for a new sandbox`, {
      hint: 'Leave it or the id out.',
    });
  const sandbox = parseSandboxId(id);
  await show(await connect(options), sandbox, options);
}

async function showNew(options: DesktopOptions): Promise<void> {
  const template = await templateOf({ template: 'desktop', ...options });
  const client = await connect(options);
  const { held, allShown } = await createHeld(client, new SharedTerminal(), { ...options, template });
  await show(client, held.id, options);
  say(`Ctrl-C ends the sandbox. For another link: stockade desktop ${held.id}`);
  await allShown;
  say('the sandbox has ended');
}

export function addDesktop(program: Command): void {
  program
    .command('desktop')
    .description("print a one-time link that shows a sandbox's desktop in a browser, and start that if need be")
    .argument('[sandbox]', 'its id (default: a new sandbox, which lasts until Ctrl-C)')
    .option('--resolution <WxH>', 'of a desktop that is not yet running (default: 1024x768)', parseResolution)
    .option('--dpi <number>', 'of a desktop that is not yet running (default: 96)', parseCount)
    .option('--template <name>', 'of a new sandbox (default: desktop)')
    .option('--policy <name>', 'of a new sandbox')
    .option('--allow <destination>', 'let a new sandbox reach a host[:port], a range or a preset; repeatable', collect)
    .option('--json', 'as JSON')
    .action((id: string | undefined, options: DesktopOptions) =>
      id === undefined ? showNew(options) : showExisting(id, options),
    );
}
