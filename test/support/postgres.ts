import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import {
  appendFileSync,
  existsSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  renameSync,
  rmSync,
} from 'node:fs';
import { createServer } from 'node:net';
import { tmpdir } from 'node:os';
import pg from 'pg';
import { tolerating } from '../../src/core/errors.ts';

const AS_POSTGRES = ['--reuid=postgres', '--regid=postgres', '--clear-groups'];
const CACHE = '/var/cache/stockade-test';
export const PASSWORD = 'made-up-password';

function programs() {
  const version = Math.max(...readdirSync('/usr/lib/postgresql').map(Number));
  return { version, bin: `/usr/lib/postgresql/${version}/bin` };
}

/** `initdb` takes seconds, and a copy of what it made a tenth of one. The collation is not by bytes, as is usual. */
function template(): string {
  const { version, bin } = programs();
  const path = `${CACHE}/postgres-${version}`;
  if (existsSync(path)) return path;
  mkdirSync(CACHE, { recursive: true });
  const draft = mkdtempSync(`${path}-`);
  execFileSync('chown', ['postgres:', draft]);
  const run = (command: string[], input = '') =>
    execFileSync('setpriv', [...AS_POSTGRES, ...command], { cwd: draft, input, stdio: 'pipe' });
  const locale = ['--encoding=UTF8', '--locale=C.UTF-8', '--locale-provider=icu', '--icu-locale=en-US'];
  const logins = ['--auth-host=scram-sha-256', '--auth-local=trust'];
  run([`${bin}/initdb`, '--no-sync', '--wal-segsize=4', ...locale, ...logins, draft]);
  const setUp = `create role stockade login password '${PASSWORD}'\ncreate database stockade owner stockade\n`;
  run([`${bin}/postgres`, '--single', '-F', '-D', draft, 'postgres'], setUp);
  tolerating(['ENOTEMPTY'], () => renameSync(draft, path));
  rmSync(draft, { recursive: true, force: true });
  return path;
}

async function freePort(host: string): Promise<number> {
  const server = createServer();
  await once(server.listen(0, host), 'listening');
  const { port } = server.address();
  await once(server.close(), 'close');
  return port;
}

/** Debian's PostgreSQL, with fsync on and any other `settings`. The user in `url` owns its database, and is no superuser. */
export async function startPostgres({ host = '127.0.0.1', ...settings }: Record<string, string> = {}) {
  const directory = mkdtempSync(`${tmpdir()}/stockade-test-postgres-`);
  execFileSync('cp', ['-a', `${template()}/.`, directory]);
  appendFileSync(`${directory}/pg_hba.conf`, 'host all all 10.0.0.0/8 scram-sha-256\n');
  const port = await freePort(host);
  const urlOf = (database: string) => `postgres://stockade:${PASSWORD}@${host}:${port}/${database}`;
  let [server, exited, databases] = [undefined, undefined, 0];

  /** After `kill` or `shutDown`, with the same data and port. */
  async function start(changed: Record<string, string> = {}): Promise<void> {
    const small = { shared_buffers: '32MB', dynamic_shared_memory_type: 'mmap' };
    const options = Object.entries({ ...small, ...settings, ...changed }).map(([name, value]) => `--${name}=${value}`);
    const postgres = [`${programs().bin}/postgres`, '-D', directory, '-k', directory, '-h', host, '-p', port];
    // Neither the server nor its shared memory outlasts a test that is killed.
    const command = ['--ipc', 'setpriv', ...AS_POSTGRES, '--pdeathsig=QUIT', ...postgres, ...options];
    server = spawn('unshare', command, { cwd: directory, stdio: ['ignore', 'ignore', 'pipe'] });
    exited = once(server, 'close');
    let log = '';
    await new Promise((resolve, reject) => {
      server.stderr.on('data', (chunk) => {
        log = (log + chunk).slice(-4000);
        if (/ready to accept (read-only )?connections/.test(log)) resolve();
      });
      exited.then(() => reject(new Error(`PostgreSQL did not start: ${log}`)), reject);
    });
  }

  async function end(signal: NodeJS.Signals): Promise<void> {
    server.kill(signal);
    await exited;
  }

  /** `kill -9` of all its processes, so that none writes out what it has in memory. */
  async function kill(): Promise<void> {
    if (!server.kill('SIGSTOP')) return;
    const children = readFileSync(`/proc/${server.pid}/task/${server.pid}/children`, 'utf8').match(/\d+/g) ?? [];
    for (const pid of children) tolerating(['ESRCH'], () => process.kill(Number(pid), 'SIGKILL'));
    await end('SIGKILL');
  }

  /** As the superuser. */
  async function query(text: string, database = 'stockade') {
    const client = new pg.Client({ host: directory, port, user: 'postgres', database });
    await client.connect();
    return (await client.query(text).finally(() => client.end())).rows;
  }

  await start();
  return {
    url: urlOf('stockade'),
    port,
    directory,
    start,
    kill,
    query,
    shutDown: () => end('SIGINT'),
    /** Gives the URL of another, empty one. */
    async createDatabase(): Promise<string> {
      const name = `stockade_${++databases}`;
      await query(`create database ${name} owner stockade`, 'postgres');
      return urlOf(name);
    },
    /** For good: the data goes too. */
    async stop(): Promise<void> {
      await end('SIGQUIT');
      rmSync(directory, { recursive: true, force: true });
    },
  };
}
