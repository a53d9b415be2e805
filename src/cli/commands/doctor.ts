import type { Command } from 'commander';
import { StockadeError } from '../../core/errors.ts';
import type { Check } from '../../setup/host-checks.ts';
import { configFile } from '../../setup/user-files.ts';
import { ADMIN } from '../api-client.ts';
import { runningClient, type ServerOptions } from '../find-server.ts';
import { printList } from '../output.ts';

async function attempt(id: string, fix: string, look: () => Promise<string>): Promise<Check> {
  try {
    return { id, ok: true, found: await look(), fix };
  } catch (error) {
    return { id, ok: false, found: StockadeError.from(error).message.split('\n')[0] as string, fix };
  }
}

async function describeConfig(): Promise<string> {
  const file = configFile(undefined);
  const { policies } = (await import('../../config/load.ts')).loadConfig(file.path, file);
  return `policies ${policies.map(({ name }) => name).join(', ')}; reads ${file.path}`;
}

async function describeServer(options: ServerOptions): Promise<string> {
  const client = runningClient(options);
  if (!client) return 'none is running; "stockade run" starts one';
  return `version ${(await client.call<{ version: string }>('GET', `${ADMIN}/server`)).version} at ${client.url}`;
}

export function addDoctor(program: Command): void {
  program
    .command('doctor')
    .description('report whether this host can run sandboxes; changes nothing, and exits with 1 if it cannot')
    .option('--json', 'as JSON')
    .action(async (options: ServerOptions & { json?: boolean }) => {
      const { checkHost } = await import('../../setup/host-checks.ts');
      const { checkInstalled } = await import('../../setup/installed-checks.ts');
      const checks = [
        ...checkHost(),
        ...checkInstalled(),
        await attempt('config', 'Correct the file.', describeConfig),
        await attempt('server', 'Check STOCKADE_API_URL and STOCKADE_API_KEY.', () => describeServer(options)),
      ];
      printList(checks, options.json, '', {
        CHECK: ({ id }) => id,
        STATUS: ({ ok }) => (ok ? 'ok' : 'FAILED'),
        FOUND: ({ ok, found, fix }) => (ok ? found : `${found}. ${fix}`),
      });
      process.exitCode = checks.every(({ ok }) => ok) ? 0 : 1;
    });
}
