import type { Command } from 'commander';
import { ADMIN } from '../../client/api-client.ts';
import type { Config } from '../../config/config.ts';
import { StockadeError } from '../../core/errors.ts';
import { formatEndpoint } from '../../core/hostname.ts';
import { withProgramName } from '../../setup/called-as.ts';
import type { Check } from '../../setup/host-checks.ts';
import { configFile } from '../../setup/user-files.ts';
import { localServers, runningClient, type ServerOptions } from '../find-server.ts';
import { printList } from '../output.ts';

async function attempt(id: string, fix: string, look: () => Promise<string>): Promise<Check> {
  try {
    return { id, ok: true, found: await look(), fix };
  } catch (error) {
    return { id, ok: false, found: StockadeError.from(error).message.split('\n')[0] as string, fix };
  }
}

/** A preset that cannot be used is no failure: a policy that names it already fails the config. */
function describeWaysOut({ registries, gate: { proxy } }: Config): Check[] {
  const presets = Object.entries(registries).map(([name, report]) => ({
    id: `preset:${name}`,
    found:
      'problem' in report
        ? `cannot be used: ${report.problem}`
        : report.sources.map(({ url, withLogin }) => (withLogin ? `${url} (with a login)` : url)).join(', '),
  }));
  const through = { id: 'proxy', found: proxy ? `${proxy.protocol}://${formatEndpoint(proxy)}` : 'none' };
  return [...presets, through].map((check) => ({ ...check, ok: true, fix: '' }));
}

async function checkConfig(options: ServerOptions): Promise<Check[]> {
  const [{ loadConfig }, { configFileOf }, { checkTiers }] = await Promise.all([
    import('../../config/load.ts'),
    import('../../config/reloading.ts'),
    import('../../setup/tier-checks.ts'),
  ]);
  let following: Check[] = [];
  const check = await attempt('config', 'Correct the file.', async () => {
    const [server] = localServers(options);
    const named = configFile(undefined);
    const file = (!named.required && server && configFileOf(server.login.dataDir)) || named;
    const config = loadConfig(file.path, file);
    following = [...checkTiers(config), ...describeWaysOut(config)];
    return `policies ${config.policies.map(({ name }) => name).join(', ')}; reads ${file.path}`;
  });
  return [check, ...following];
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
      const warnings = (await import('../../setup/host-warnings.ts')).hostWarnings();
      const checks = [
        ...checkHost(),
        ...checkInstalled(),
        ...(await checkConfig(options)),
        await attempt('server', 'Check STOCKADE_API_URL and STOCKADE_API_KEY.', () => describeServer(options)),
        ...(await warnings),
      ];
      printList(checks, options.json, '', {
        CHECK: ({ id }) => id,
        STATUS: ({ ok, warning }) => (warning ? 'warning' : ok ? 'ok' : 'FAILED'),
        FOUND: ({ ok, warning, found, fix }) => withProgramName(ok && !warning ? found : `${found}. ${fix}`),
      });
      process.exitCode = checks.every(({ ok }) => ok) ? 0 : 1;
    });
}
