import { type ChildProcess, execFileSync, fork } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, writeFileSync } from 'node:fs';
import { createServer, type Socket } from 'node:net';
import { dirname } from 'node:path';
import type { S3Mock } from '#test-support/s3.ts';
import { SimulatedWorker } from '#test-support/simulated-worker.ts';
import { newApiKey, randomHex } from '../../src/core/ids.ts';
import { RpcPeer } from '../../src/core/rpc.ts';
import type { WorkerFacts } from '../../src/link/link.ts';
import { keyOf } from '../../src/worker/seam.ts';
import { sumFields } from '../process-memory.ts';
import type { Defer } from '../scope.ts';
import type { LeaderCalls } from './leader.ts';
import { MAX_MESSAGE_BYTES, seedOf, workerName } from './seeds.ts';

export interface Surroundings {
  scratch: string;
  databaseUrl: string;
  s3: S3Mock;
  workers: number;
  signal: AbortSignal;
}

type Calls = Record<string, (argument: unknown) => Promise<unknown>>;

/** A real leader, in a process of its own. Its workers are simulated in this one, each at the end of a socket. */
export class SimulatedCluster {
  readonly #surroundings: Surroundings;
  readonly #dir: string;
  readonly #workers: SimulatedWorker[];
  readonly #key = newApiKey();
  readonly #masterKey = randomHex(64);
  #leader: ChildProcess | undefined;
  #port = 0;

  constructor(surroundings: Surroundings, defer: Defer) {
    const { scratch, s3, workers } = surroundings;
    this.#surroundings = surroundings;
    this.#dir = mkdtempSync(`${scratch}/fleet-`);
    this.#workers = Array.from({ length: workers }, (_, number) => new SimulatedWorker(workerName(number)));
    const key = ['-newkey', 'ec', '-pkeyopt', 'ec_paramgen_curve:P-256', '-nodes', '-keyout', 'ca.key'];
    execFileSync('openssl', ['req', '-x509', ...key, '-subj', '/CN=bench', '-out', 'ca.crt'], {
      cwd: this.#dir,
      stdio: 'pipe',
    });
    const cluster = {
      s3: { url: s3.url, region: s3.region, prefix: randomHex(8) },
      ca: { certificateFile: 'ca.crt', keyFile: 'ca.key' },
      uploadBuiltIns: false,
    };
    writeFileSync(`${this.#dir}/stockade.yaml`, JSON.stringify({ pools: [], cluster }));
    const server = createServer((socket) => this.#serve(socket)).listen({
      path: `${this.#dir}/socket`,
      backlog: workers,
    });
    defer(() => server.close());
    defer(() => this.kill());
  }

  /** Gives when it served, and when all workers were back, from the start of its process. */
  async lead(): Promise<{ servingMs: number; settledMs: number; sandboxes: number }> {
    const { databaseUrl, s3 } = this.#surroundings;
    const secrets = { STOCKADE_API_KEY: this.#key, STOCKADE_MASTER_KEY: this.#masterKey, ...s3.env };
    const startedAt = performance.now();
    this.#leader = fork(`${dirname(process.argv[1] as string)}/leader.mjs`, {
      env: { ...secrets, STOCKADE_DATABASE_URL: databaseUrl },
      stdio: ['ignore', 2, 2, 'ipc'],
    });
    const paths = { configPath: `${this.#dir}/stockade.yaml`, stateDir: this.#dir, socketPath: `${this.#dir}/socket` };
    const workers = this.#workers.map(({ facts }) => facts as WorkerFacts);
    this.#port = (await this.ask('start', { ...paths, workers })).port;
    const servingMs = performance.now() - startedAt;
    return { ...(await this.ask('settled')), servingMs, settledMs: performance.now() - startedAt };
  }

  async kill(): Promise<void> {
    if (this.#leader?.kill('SIGKILL')) await once(this.#leader, 'exit');
  }

  /** Leaves so many running sandboxes in the database and on the workers, and no leader. */
  async seed(count: number): Promise<void> {
    await this.lead();
    await this.create();
    await this.ask('seed', count);
    await this.kill();
    for (let number = 0; number < count; number++) {
      const { id, worker, slot } = seedOf(number, this.#workers.length);
      this.#workers[worker]?.sandboxes.set(keyOf({ id, epoch: 1 }), { slot });
    }
  }

  async create(): Promise<string> {
    const body = { templateID: 'base', timeout: 3600, metadata: { user: randomHex(8), team: '0' } };
    return JSON.parse(await this.api('POST', '/sandboxes', body)).sandboxID;
  }

  async api(method: string, path: string, body?: object): Promise<string> {
    const headers = { 'X-API-Key': this.#key, 'Content-Type': 'application/json' };
    const response = await fetch(`http://127.0.0.1:${this.#port}${path}`, {
      method,
      headers,
      body: JSON.stringify(body),
    });
    const text = await response.text();
    if (!response.ok) throw new Error(`${method} ${path} gave ${response.status}: ${text}`);
    return text;
  }

  get residentBytes(): number {
    return sumFields(`/proc/${this.#leader?.pid}/status`, ['VmRSS']);
  }

  /** One at a time. */
  async ask<M extends keyof LeaderCalls>(
    method: M,
    ...[argument]: Parameters<LeaderCalls[M]>
  ): Promise<Awaited<ReturnType<LeaderCalls[M]>>> {
    const leader = this.#leader as ChildProcess;
    const ended = new AbortController();
    const onExit = (): void => ended.abort(new Error('The leader ended'));
    leader.once('exit', onExit).send([method, argument]);
    const [{ result }] = await once(leader, 'message', {
      signal: AbortSignal.any([ended.signal, this.#surroundings.signal]),
    });
    leader.off('exit', onExit);
    return result;
  }

  #serve(socket: Socket): void {
    let calls: Calls = {};
    const control = new Proxy({}, { get: (_, method) => (argument: unknown) => peer.call(String(method), argument) });
    const handler = async (method: string, argument: unknown): Promise<unknown> => {
      if (method !== 'hello') return calls[method]?.(argument);
      const { worker, renew } = (this.#workers.find(({ name }) => name === argument) as SimulatedWorker).connect(
        control,
      );
      calls = { ...worker, renew } as Calls;
      return undefined;
    };
    const peer = new RpcPeer(socket, { name: 'the leader', maxMessageBytes: MAX_MESSAGE_BYTES, handler });
  }
}
