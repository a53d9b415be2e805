import { type Command, Option } from 'commander';
import { ADMIN } from '../../client/api-client.ts';
import { StockadeError } from '../../core/errors.ts';
import { say } from '../../setup/progress.ts';
import { connect, type ServerOptions } from '../find-server.ts';
import { collect, parsePeriod } from '../option-values.ts';
import { print, printJson, printList, shortTime } from '../output.ts';
import { readValue, readValueFile } from '../secret-value.ts';

interface SecretRow {
  project: string;
  name: string;
  version: number;
  hosts: string[];
  shared: boolean;
  setBy: string;
  renewal: { url: string } | null;
  expiresAt: string | null;
}

interface Options extends ServerOptions {
  project?: string;
  json?: boolean;
}

interface SetOptions extends Options {
  host?: string[];
  share?: boolean;
  file?: string;
  expires?: number;
  /** False with --no-oauth. */
  oauth?: string | false;
  grant?: string;
  clientId?: string;
  clientSecretFile?: string;
  clientAuth?: string;
  scope?: string;
  audience?: string;
}

const pathOf = (name: string): string => `${ADMIN}/secrets/${encodeURIComponent(name)}`;

function statusOf({ expiresAt, renewal }: SecretRow): string {
  if (expiresAt && Date.parse(expiresAt) <= Date.now()) return 'expired';
  return (
    (renewal ? `renewed at ${new URL(renewal.url).host}` : 'valid') +
    (expiresAt ? ` until ${shortTime(expiresAt)}` : '')
  );
}

async function renewalOf(options: SetOptions): Promise<object | null | undefined> {
  const { oauth: url, grant, clientId, clientSecretFile, clientAuth, scope, audience } = options;
  if (url ? !clientId : [grant, clientId, clientSecretFile, clientAuth, scope, audience].some(Boolean))
    throw new StockadeError('invalid_argument', 'Renewal needs both --oauth and --client-id');
  if (!url) return url === false ? null : undefined;
  const clientSecret = clientSecretFile && (await readValueFile(clientSecretFile));
  return { url, grant, clientId, clientSecret, clientAuth, scope, audience };
}

async function set(name: string, options: SetOptions, { args }: Command): Promise<void> {
  // Neither is quoted, since it is probably the value.
  if (args.length > 1 || name.includes('=')) {
    throw new StockadeError(
      'invalid_argument',
      'A value on the command line can be read by others, so none is taken there',
      {
        hint: 'Give only the name, and then type the value, pipe it in or use --file.',
      },
    );
  }
  const { host: hosts, share: shared, file, expires: expiresInMs, project, oauth, grant } = options;
  const renewal = await renewalOf(options);
  const question = oauth ? (grant === 'refresh_token' ? 'Refresh token' : 'Client secret') : 'Value';
  const json = { value: await (file ? readValueFile(file) : readValue(question)), hosts, shared, renewal, expiresInMs };
  const secret = await (await connect(options)).call<SecretRow>('PUT', pathOf(name), { query: { project }, json });
  if (options.json) return printJson(secret);
  say(
    `set version ${secret.version} of the secret ${secret.name}, for ${secret.hosts.join(', ')}; it is ${statusOf(secret)}`,
  );
}

async function rotate(options: ServerOptions, key: string, done: string): Promise<void> {
  await (await connect(options)).call('POST', `${ADMIN}/rotations`, { json: { key } });
  say(done);
}

export function addSecrets(program: Command): void {
  const secrets = program.command('secrets').description('keep credentials that sandboxes use and never see');
  secrets
    .command('ls', { isDefault: true })
    .alias('list')
    .description('list secrets, without their values')
    .option('--project <name>', "only this project's")
    .option('--json', 'as JSON')
    .action(async (options: Options) => {
      const query = { project: options.project };
      const rows = await (await connect(options)).call<SecretRow[]>('GET', `${ADMIN}/secrets`, { query });
      printList(rows, options.json, 'There is no secret.', {
        NAME: (secret) => secret.name,
        PROJECT: (secret) => secret.project,
        VERSION: (secret) => String(secret.version),
        STATUS: statusOf,
        SHARED: (secret) => (secret.shared && secret.hosts.length > 0 ? 'yes' : 'no'),
        HOSTS: (secret) => secret.hosts.join(',') || `any, for the key ${secret.setBy} only`,
      });
    });
  secrets
    .command('set')
    .description('make a secret or its next version, from a prompt, stdin or a file')
    .argument('<name>', 'as a policy names it')
    .allowExcessArguments()
    .option('--host <host>', 'where it may go: name, *.name or name:port; repeatable (default: as before)', collect)
    .option('--share', 'let runner keys use it in their own rules (default: as before, or not)')
    .option('--no-share', 'keep it for policies and admin keys')
    .option('--file <path>', 'read the value from this file')
    .option('--expires <duration>', 'how long this version lasts, such as 30d (default: until replaced)', parsePeriod)
    .option('--project <name>', "its project (default: this key's)")
    .option('--oauth <url>', 'send access tokens from this token endpoint, not the value (default: as before)')
    .option('--no-oauth', 'send the value itself again')
    .addOption(
      new Option('--grant <grant>', 'whether the value is a client secret, the default, or a refresh token').choices([
        'client_credentials',
        'refresh_token',
      ]),
    )
    .option('--client-id <id>', 'the OAuth client')
    .option('--client-secret-file <path>', "the client's secret, when the value is a refresh token")
    .addOption(
      new Option('--client-auth <how>', 'where the client logs in (default: basic)').choices(['basic', 'body']),
    )
    .option('--scope <scopes>', 'the scopes to ask for, with spaces between')
    .option('--audience <audience>', 'the audience to ask for')
    .option('--json', 'as JSON')
    .action(set);
  secrets
    .command('rm')
    .description('delete a secret')
    .argument('<name>', 'from "secrets ls"')
    .option('--project <name>', "its project (default: this key's)")
    .action(async (name: string, options: Options) => {
      const query = { project: options.project };
      const secret = await (await connect(options)).call<SecretRow>('DELETE', pathOf(name), { query });
      say(`deleted the secret ${secret.name}`);
    });
  secrets
    .command('rotate-key')
    .description('replace the master key that is kept in the data directory')
    .option('--identity', 'replace the key that signs identity tokens instead')
    .action((options: ServerOptions & { identity?: boolean }) =>
      options.identity
        ? rotate(
            options,
            'identity',
            'rotated the identity key. The old one is published until its tokens have expired',
          )
        : rotate(options, 'master', 'rotated the master key. Back up state/master.key anew'),
    );
  secrets
    .command('rotate-ca')
    .description("replace the gate's CA, also in running sandboxes")
    .action((options: ServerOptions) => rotate(options, 'ca', "rotated the gate's CA"));
  secrets
    .command('ca')
    .description("print the certificate of the gate's CA, for a program in a sandbox that has its own trust store")
    .action(async (options: ServerOptions) => {
      const { certificate } = await (await connect(options)).call<{ certificate: string }>('GET', `${ADMIN}/ca`);
      print(certificate.trimEnd());
    });
}
