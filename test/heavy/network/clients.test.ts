import { createHash, randomBytes } from 'node:crypto';
import { copyFileSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { beforeAll, describe, expect, test } from 'vitest';
import { auditOf, output, useServer } from '../../support/fixtures.ts';
import { attempt, until } from '../../support/server.ts';
import { useAuthority } from '../../support/upstream.ts';
import { lend, useDaemon } from './host-programs.ts';

const POSTGRES = `/usr/lib/postgresql/${Math.max(...readdirSync('/usr/lib/postgresql').map(Number))}/bin`;
const ROWS = 300_000;
const md5 = (bytes) => createHash('md5').update(bytes).digest('hex');

const authority = useAuthority();
const postgres = useDaemon('postgres', 'SIGINT');
const sshd = useDaemon('root');
const server = useServer({
  config: `
pools: []
defaultPolicy: agent
policies:
  agent:
    network:
      - { allow: "db.test:5432", via: "127.0.0.1:15432" }
      - { allow: "shell.test:22", via: "127.0.0.1:10022" }
`,
});

let sandbox;
beforeAll(async () => {
  sandbox = await server.create({ timeoutMs: 600_000 });
});

/** A sandbox's pipelines fail if any part does. */
const shell = (command) => output(sandbox, `set -o pipefail; ${command}`);

describe('psql', () => {
  const password = randomBytes(8).toString('hex');
  const onHost = (sql) => postgres.run(`${POSTGRES}/psql`, '-h', postgres.dir, '-p', '15432', '-Atc', sql).trim();
  const psql = (mode, place = 'db.test') =>
    `psql -At 'postgres://postgres:${password}@${place}/postgres?sslmode=${mode}&sslrootcert=db-ca.pem'`;

  beforeAll(async () => {
    const { keyPath, certPath } = authority.issue('db.test');
    copyFileSync(keyPath, `${postgres.dir}/key`);
    copyFileSync(certPath, `${postgres.dir}/cert`);
    writeFileSync(`${postgres.dir}/password`, password);
    postgres.run(`${POSTGRES}/initdb`, '--no-sync', '--auth-host=scram-sha-256', '--pwfile=password', 'data');
    const settings = ['--ssl=on', '--ssl_key_file=../key', '--ssl_cert_file=../cert', '--fsync=off'];
    const place = ['-D', 'data', '-h', '127.0.0.1', '-p', '15432', '-k', postgres.dir];
    await postgres.start([`${POSTGRES}/postgres`, ...place, ...settings], 'ready to accept connections');
    await lend(server, sandbox, `${POSTGRES}/psql`);
    await sandbox.files.write('db-ca.pem', authority.pem);
    await shell(`head -c ${ROWS * 57} /dev/urandom | base64 | nl -w1 >rows`);
  });

  describe.each([
    ['in clear', 'disable', 'f'],
    ["with TLS, and the server's own certificate", 'verify-full', 't'],
  ])('%s', (_, mode, ssl) => {
    test('logs in by name and port', async () => {
      expect(await shell(`${psql(mode)} -c 'select ssl from pg_stat_ssl where pid = pg_backend_pid()'`)).toBe(
        `${ssl}\n`,
      );
    });

    test('copies a large table in and out', async () => {
      const table = `rows_${ssl}`;
      onHost(`create table ${table} (n int, line text)`);
      expect(await shell(`${psql(mode)} -c 'copy ${table} from stdin' <rows`)).toBe(`COPY ${ROWS}\n`);
      const held = onHost(`select md5(string_agg(n || E'\\t' || line || E'\\n', '' order by n)) from ${table}`);
      const back = `${psql(mode)} -c 'copy (select * from ${table} order by n) to stdout'`;
      expect(await shell(`md5sum <rows; ${back} | md5sum`)).toBe(`${held}  -\n`.repeat(2));
    });
  });

  test('cancels a query, which takes a second connection', async () => {
    const query = await sandbox.commands.run(`exec ${psql('verify-full')} -c 'select pg_sleep(600)'`, {
      background: true,
    });
    await until(
      () => onHost("select count(*) from pg_stat_activity where wait_event = 'PgSleep'") === '1',
      'the query',
    );
    await shell(`kill -INT ${query.pid}`);
    expect((await query.wait().catch((error) => error.result)).stderr).toContain('canceling statement due to user');
  });

  test('reaches no other name or port', async () => {
    expect((await attempt(sandbox, psql('prefer', 'other.test'))).stderr).toContain('could not translate host name');
    expect(await attempt(sandbox, psql('prefer', 'db.test:15432'))).toMatchObject({ exitCode: 2 });
    const denials = await auditOf(server, 'type=network.deny');
    expect(denials.at(-1).message).toContain('allow: "db.test:15432"');
  });
});

describe('ssh', () => {
  const ssh = 'ssh -F none -i key -o BatchMode=yes -o UserKnownHostsFile=known root@shell.test';

  beforeAll(async () => {
    const read = (name) => readFileSync(`${sshd.dir}/${name}`, 'utf8');
    for (const name of ['host', 'user']) sshd.run('ssh-keygen', '-q', '-t', 'ed25519', '-N', '', '-f', name);
    // Its service would have made this.
    mkdirSync('/run/sshd', { recursive: true });
    const settings = [
      ...['ListenAddress=127.0.0.1:10022', `HostKey=${sshd.dir}/host`, `AuthorizedKeysFile=${sshd.dir}/user.pub`],
      ...['StrictModes=no', 'PidFile=none', 'UsePAM=yes', 'PasswordAuthentication=no', `SetEnv=HOME=${sshd.dir}`],
    ];
    await sshd.start(['/usr/sbin/sshd', '-De', '-f', 'none', ...settings.map((one) => `-o${one}`)], 'Server listening');
    await lend(server, sandbox, '/usr/bin/ssh');
    await sandbox.files.write([
      { path: 'key', data: read('user') },
      { path: 'known', data: `shell.test ${read('host.pub')}` },
    ]);
    await shell('chmod 600 key');
  });

  test("gets the server's greeting without having spoken", async () => {
    expect(await shell('head -1 </dev/tcp/shell.test/22')).toMatch(/^SSH-2\.0-OpenSSH/);
  });

  test("checks the host's key, runs a command and gets its exit status", async () => {
    const result = await attempt(sandbox, `${ssh} 'echo $SSH_CONNECTION; exit 3'`);
    expect(result).toMatchObject({ exitCode: 3, stdout: expect.stringMatching(/ 127\.0\.0\.1 10022\n$/) });
    await until(() => sshd.log.includes('Accepted publickey for root'), 'the log of the login');
  });

  test('carries bulk in both directions at once', async () => {
    const bytes = 64_000_000;
    await shell(`head -c ${bytes} /dev/urandom >bulk`);
    const sums = await shell(`md5sum <bulk; ${ssh} tee ${sshd.dir}/bulk <bulk | md5sum`);
    expect(sums).toBe(`${md5(readFileSync(`${sshd.dir}/bulk`))}  -\n`.repeat(2));
    const isWhole = ({ details }) => details.port === 22 && Math.min(details.bytesSent, details.bytesReceived) > bytes;
    await until(async () => (await auditOf(server, 'type=network.end')).some(isWhole), 'the byte counts');
  });
});
