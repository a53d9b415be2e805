import type { Command } from 'commander';
import { ADMIN } from '../../client/api-client.ts';
import { say } from '../../setup/progress.ts';
import { connect, runningClient, type ServerOptions } from '../find-server.ts';
import { print, printJson } from '../output.ts';

type Options = ServerOptions & { json?: boolean; signOut?: boolean };

async function signOut(options: Options): Promise<void> {
  // No sign-in outlives its server.
  const reply = await runningClient(options)?.call<{ ended: number }>('DELETE', `${ADMIN}/dashboard-sign-ins`);
  const ended = reply?.ended ?? 0;
  if (options.json) printJson({ ended });
  else say(`sign-ins and links ended: ${ended}`);
}

async function dashboard(options: Options): Promise<void> {
  if (options.signOut) return signOut(options);
  const link = await (await connect(options)).call<{ url: string }>('POST', `${ADMIN}/dashboard-links`);
  if (options.json) return printJson(link);
  print(link.url);
  say('open this in a browser. It works once, within five minutes');
}

export function addDashboard(program: Command): void {
  program
    .command('dashboard')
    .description('print a one-time link that signs a browser in to the dashboard')
    .option('--sign-out', "end all of your key's sign-ins and links instead")
    .option('--json', 'as JSON')
    .action(dashboard);
}
