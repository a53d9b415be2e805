import type { Command } from 'commander';
import { ADMIN } from '../../client/api-client.ts';
import { say } from '../../setup/progress.ts';
import { connect, type ServerOptions } from '../find-server.ts';
import { collect, parsePeriod } from '../option-values.ts';
import { print, printJson, printList, shortTime } from '../output.ts';

export interface KeyRow {
  id: string;
  project: string;
  name: string;
  role: string;
  policies: string[];
  minimumTier: string | null;
  expiresAt: string | null;
  revokedAt: string | null;
}

interface CreateOptions extends ServerOptions {
  name?: string;
  role?: string;
  project?: string;
  policy?: string[];
  minimumTier?: string;
  expires?: number;
  json?: boolean;
}

function statusOf({ revokedAt, expiresAt }: KeyRow): string {
  if (revokedAt) return 'revoked';
  if (!expiresAt) return 'valid';
  return Date.parse(expiresAt) <= Date.now() ? 'expired' : `valid until ${shortTime(expiresAt)}`;
}

export function addKeys(program: Command): void {
  const keys = program.command('keys').description('list, make and revoke API keys');
  keys
    .command('ls', { isDefault: true })
    .alias('list')
    .description('list keys')
    .option('--json', 'as JSON')
    .action(async (options: ServerOptions & { json?: boolean }) => {
      printList(
        await (await connect(options)).call<KeyRow[]>('GET', `${ADMIN}/keys`),
        options.json,
        'There is no key.',
        {
          ID: (key) => key.id,
          PROJECT: (key) => key.project,
          ROLE: (key) => key.role,
          POLICIES: (key) => key.policies.join(','),
          'MINIMUM TIER': (key) => key.minimumTier ?? '',
          STATUS: statusOf,
          NAME: (key) => key.name,
        },
      );
    });
  keys
    .command('create')
    .description('make a key and print it, which happens only this once')
    .option('--name <text>', 'what it is for')
    .option('--role <role>', 'runner, approver or admin (default: runner)')
    .option('--project <name>', "its project, which is made if it is new (default: this key's)")
    .option(
      '--policy <name>',
      'a policy that it may use, the first being its default; repeatable (default: default, strict)',
      collect,
    )
    .option('--minimum-tier <tier>', "the weakest tier that it may use: gvisor or microvm (default: this key's)")
    .option('--expires <duration>', 'how long it lasts, such as 30d (default: until revoked)', parsePeriod)
    .option('--json', 'as JSON')
    .action(async (options: CreateOptions) => {
      const { name, role, project, policy: policies, expires: expiresInMs } = options;
      const json = { name, role, project, policies, minimumTier: options.minimumTier?.toLowerCase(), expiresInMs };
      const made = await (await connect(options)).call<KeyRow & { key: string }>('POST', `${ADMIN}/keys`, { json });
      if (options.json) return printJson(made);
      say(`made the ${made.role} key ${made.id} in the project ${made.project}. It is shown only this once:`);
      print(made.key);
    });
  keys
    .command('revoke')
    .description('revoke a key')
    .argument('<id>', 'from "keys ls"')
    .action(async (id: string, options: ServerOptions) => {
      const revoked = await (await connect(options)).call<KeyRow>('DELETE', `${ADMIN}/keys/${encodeURIComponent(id)}`);
      say(`revoked the key ${revoked.id}`);
    });
}
