import type { Command } from 'commander';
import { ADMIN } from '../../client/api-client.ts';
import { connect, type ServerOptions } from '../find-server.ts';
import { parseSandboxId } from '../option-values.ts';
import { print } from '../output.ts';

const VERBS = {
  freeze: "stop a sandbox's processes and traffic, and keep it as it is",
  thaw: 'let a frozen sandbox go on; it needs an admin key',
};

export function addFreeze(program: Command): void {
  for (const [verb, description] of Object.entries(VERBS)) {
    program
      .command(verb)
      .description(description)
      .argument('<sandbox>', 'its id', parseSandboxId)
      .action(async (sandbox: string, options: ServerOptions) => {
        await (await connect(options)).call('POST', `${ADMIN}/sandboxes/${sandbox}/${verb}`);
        print(sandbox);
      });
  }
}
