import { spawn } from 'node:child_process';
import { createHash } from 'node:crypto';
import { once } from 'node:events';
import { existsSync, mkdirSync, readFileSync, rmSync } from 'node:fs';
import { dirname } from 'node:path';
import { isAlive } from '../../src/core/process-identity.ts';
import { findCgroupLayout } from '../../src/jailer/cgroup-layout.ts';
import { Cgroups } from '../../src/jailer/cgroups.ts';
import { statusField } from './fixtures.ts';
import { STOCKADE, TestServer, until } from './server.ts';

const UID = 65_532;

/** As in a restricted pod, but that it may read anything: the checkout and a test's files can lie in a private directory. */
export const restricted = (scratch) => [
  ...['unshare', '--mount', '--propagation=slave', 'sh', '-c'],
  `chown ${UID} "$0" && mount --bind "$0" "$0" && mount -o remount,bind,ro / && exec "$@"`,
  scratch,
  ...['setpriv', `--reuid=${UID}`, `--regid=${UID}`, '--clear-groups', '--no-new-privs', '--pdeathsig=KILL'],
  ...['--inh-caps=+dac_read_search', '--ambient-caps=+dac_read_search'],
  ...[process.execPath, `${dirname(STOCKADE)}/dist/cli.mjs`],
];

class Member {
  /** All that it has printed. */
  log = '';

  get isRunning() {
    return this.process?.exitCode === null && this.process.signalCode === null;
  }

  /** Resolves when it has printed `sign`. */
  async run([program, ...args], env, sign) {
    const from = this.log.length;
    this.process = spawn(program, args, {
      env: { PATH: process.env.PATH, ...env },
      stdio: ['ignore', 'ignore', 'pipe'],
    });
    this.exited = once(this.process, 'exit');
    this.process.stderr.on('data', (text) => (this.log += text));
    const hasStarted = () => {
      if (!this.isRunning) throw new Error(`${this.name} ended: ${this.log.slice(from)}`);
      return this.log.includes(sign, from);
    };
    await until(hasStarted, `${this.name} to start`, 80_000).catch(({ message }) => {
      throw new Error(`${message}\n${this.cluster.log}`);
    });
  }

  /** Waits for its end, unless the signal only stops or continues it. */
  async signal(signal) {
    this.isStopped = signal === 'SIGSTOP';
    this.process?.kill(signal);
    if (!['SIGSTOP', 'SIGCONT'].includes(signal)) await this.exited;
  }
}

/** Each has an address of its own on loopback, and all have the same ports, as pods do. */
export class TestReplica extends Member {
  flags = ['--linger', '200ms'];

  constructor(cluster, name, address) {
    super();
    Object.assign(this, { cluster, name, address, url: `http://${address}:${cluster.port}` });
    /** TestServer's `api`, `create`, `sdk` and `cli`, through this replica alone. */
    this.client = Object.assign(new TestServer(), {
      url: this.url,
      port: cluster.port,
      key: cluster.key,
      home: cluster.home,
    });
  }

  async start() {
    const { cluster, address } = this;
    const scratch = `${cluster.home}/${this.name}`;
    mkdirSync(scratch, { recursive: true });
    const places = ['--config', cluster.configPath, '--scratch-dir', scratch, '--address', address];
    const serving = ['--listen', `${address}:${cluster.port}`, '--public-url', cluster.url];
    const command = [...restricted(scratch), 'replica', ...places, ...serving, ...this.flags];
    await this.run(command, cluster.replicaEnv, 'listening as the replica');
  }

  /** By its own last word, which costs no request. */
  get isLeading() {
    return this.log.lastIndexOf('leading, in term') > this.log.lastIndexOf('listening as the replica');
  }

  /** A Service would hear that it is not ready. */
  get isLeaving() {
    return this.log.lastIndexOf('stopping because') > this.log.lastIndexOf('listening as the replica');
  }

  /** `{ status, role, term }`, or `{}` if it does not answer. */
  async probe(path = '/status') {
    if (!this.isRunning || this.isStopped) return {};
    return fetch(`http://${this.address}:7376${path}`, { signal: AbortSignal.timeout(5000) })
      .then(async (response) => ({ status: response.status, ...(await response.json()) }))
      .catch(() => ({}));
  }
}

/** A plain machine's worker, with a jailer of its own. */
export class TestWorker extends Member {
  /** Where it dials, and more of its command line. Change them before `start`. */
  flags = [];

  constructor(cluster, name) {
    super();
    Object.assign(this, { cluster, name, dataDir: `${cluster.home}/${name}`, join: cluster.workerUrl });
    this.instance = createHash('sha256')
      .update(`worker ${process.getuid()} ${this.dataDir}`)
      .digest('hex')
      .slice(0, 12);
    this.runDir = `/run/stockade/${this.instance}`;
    this.storeDir = `/var/lib/stockade/stores/${this.instance}`;
  }

  get jailerPid() {
    return JSON.parse(readFileSync(`${this.runDir}/jailer.json`, 'utf8')).pid;
  }

  async start() {
    const { cluster, name } = this;
    if (!this.token) {
      const { status, body } = await cluster.api('POST', '/stockade/v1/workers/tokens', { body: { name } });
      if (status !== 201) throw new Error(`No token for ${name}: ${body.message}`);
      this.token = body.token;
    }
    const places = ['--data-dir', this.dataDir, '--config', cluster.workerConfigPath];
    const command = [STOCKADE, 'worker', '--join', this.join, ...places, ...cluster.workerFlags, ...this.flags];
    await this.run(command, { HOME: cluster.home, STOCKADE_JOIN_TOKEN: this.token }, 'joined the cluster as');
  }

  /** As when its node is gone: the worker, its jailer, its sandboxes and all that it stored. */
  async destroy() {
    await this.signal('SIGKILL');
    const notice = `${this.runDir}/jailer.json`;
    const jailer = existsSync(notice) && JSON.parse(readFileSync(notice, 'utf8'));
    if (jailer && isAlive(jailer)) {
      for (const pid of [Number(statusField(jailer.pid, 'PPid')), jailer.pid]) process.kill(pid, 'SIGKILL');
      await until(() => !isAlive(jailer), 'the jailer to end');
    }
    const cgroups = new Cgroups(findCgroupLayout(), this.instance);
    for (const slot of new Set(cgroups.slots())) await cgroups.remove(slot);
    await cgroups.removeInstance();
    for (const path of [this.runDir, this.storeDir, this.dataDir]) rmSync(path, { recursive: true, force: true });
    this.token = undefined;
  }
}
