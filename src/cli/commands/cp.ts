import type { Command } from 'commander';
import { StockadeError } from '../../core/errors.ts';
import { copyIn, copyOut } from '../copying.ts';
import { connect, type ServerOptions } from '../find-server.ts';
import { parseSandboxId } from '../option-values.ts';

/** `ID:PATH` is in a sandbox. A local name with a colon is written `./a:b`. */
function parseSide(text: string): { sandbox?: string; path: string } {
  const [, sandbox, path] = /^(\w+):(.*)$/s.exec(text) ?? [];
  return sandbox ? { sandbox: parseSandboxId(sandbox), path: path || '.' } : { path: text };
}

export function addCp(program: Command): void {
  program
    .command('cp')
    .description('copy a file or a tree into or out of a sandbox')
    .argument('<from>', 'a local path, or SANDBOX:PATH')
    .argument('<to>', 'the other kind; if it is a directory, the copy goes inside it')
    .option('-u, --user <name>', 'who owns what is copied in (default: user)')
    .action(async (fromText: string, toText: string, options: ServerOptions & { user?: string }) => {
      const [from, to] = [parseSide(fromText), parseSide(toText)];
      const sandbox = from.sandbox ?? to.sandbox;
      if (!sandbox || (from.sandbox && to.sandbox))
        throw new StockadeError('invalid_argument', 'Exactly one of the two paths must be SANDBOX:PATH');
      await (from.sandbox ? copyOut : copyIn)(await connect(options), {
        sandbox,
        source: from.path,
        destination: to.path,
        user: options.user,
      });
    });
}
