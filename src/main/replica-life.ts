import type { Socket } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { Follower } from '../api/relay/follower.ts';
import { probeServer, type ReplicaStatus } from '../api/relay/probes.ts';
import { RelayPort } from '../api/relay/relay-port.ts';
import { MAX_WAIT_MS, WaitingRoom } from '../api/relay/waiting-room.ts';
import { StockadeError } from '../core/errors.ts';
import { formatEndpoint } from '../core/hostname.ts';
import type { Logger } from '../core/logger.ts';
import { ClusterAuthority } from '../link/authority.ts';
import { ReplicaTls } from '../link/replica-tls.ts';
import { type Leadership, lead, watchLeader } from '../store/leadership.ts';
import { composeOn } from './compose.ts';
import { clusterGround } from './compose-cluster.ts';
import { becomeReplica, type ReplicaSettings } from './replica-launch.ts';
import { Leader, waitUntil } from './replica-leader.ts';
import { descriptorsOf, openPorts, type Ports } from './replica-ports.ts';

const REQUESTS_MS = 10_000;
const RETRY_MS = 1000;
const MAX_RETRY_MS = 10_000;

interface ReplicaParts {
  settings: ReplicaSettings;
  stateDir: string;
  authority: ClusterAuthority;
  tls: ReplicaTls;
  log: Logger;
}

/** Follows, leads, or holds connections while nobody leads. It never goes from leading back to following: it starts afresh. */
export class Replica {
  readonly #parts: ReplicaParts;
  readonly #clients = new WaitingRoom((socket) => this.#passClient(socket));
  readonly #workers = new WaitingRoom((socket) => this.#passWorker(socket));
  readonly #leaving = new AbortController();
  readonly #relayPort: RelayPort;
  readonly #follower: Follower;
  #ports!: Ports;
  #leader: Leader | undefined;
  #acceptWorker: ((socket: Socket) => void) | undefined;
  #holdsLock = false;
  #term = 0;
  #ledAtMs: number;

  private constructor(parts: ReplicaParts) {
    const { settings, tls, log } = parts;
    this.#parts = parts;
    this.#ledAtMs = settings.earlier?.ledAtMs ?? 0;
    this.#relayPort = new RelayPort(tls, settings.ports.workers);
    this.#follower = new Follower({ tls, waiting: () => this.#clients.size, onChange: () => this.#advance() }, log);
  }

  static async start(settings: ReplicaSettings, stateDir: string, log: Logger): Promise<Replica> {
    const { ca, certificateLifeMs } = settings.config.cluster;
    const authority = ClusterAuthority.open(ca, certificateLifeMs);
    const tls = await ReplicaTls.start(authority, settings.address, log);
    const replica = new Replica({ settings, stateDir, authority, tls, log });
    await replica.#join();
    return replica;
  }

  /** Whoever sends it connections hears that it is not ready only some time later, so it lingers. */
  async leave(why: string): Promise<void> {
    const { settings, log } = this.#parts;
    log(`stopping because ${why}`);
    this.#leaving.abort();
    this.#follower.retire();
    const leader = this.#leader;
    const finished = leader?.finishRequests(settings.lingerMs + REQUESTS_MS);
    await sleep(settings.lingerMs);
    this.#ports.api.close();
    await finished;
    const isDrained = (): boolean => this.#clients.size === 0 && !this.#follower.line?.clients;
    await waitUntil(isDrained, REQUESTS_MS);
    if (!this.#leader) return;
    this.#relayPort.announce('leaving');
    await this.#leader.handOver(why);
  }

  async #join(): Promise<void> {
    const { settings, log } = this.#parts;
    const probes = probeServer(() => this.#status());
    const accept = {
      api: (socket: Socket) => this.#clients.enter(socket),
      workers: (socket: Socket) => this.#workers.enter(socket),
      relay: (socket: Socket) => this.#relayPort.accept(socket),
      probes: (socket: Socket) => probes.emit('connection', socket),
    };
    this.#ports = await openPorts(settings, accept, log);
    const address = formatEndpoint({ host: settings.address, port: settings.ports.relay });
    log(`listening as the replica ${address}, for ${settings.config.serve.publicUrl}`);
    const url = settings.config.cluster.databaseUrl.sensitive;
    const onLeader: Parameters<typeof watchLeader>[1] = (leader) => {
      if (!leader || leader.address === address || this.#holdsLock) return this.#follower.stopDialling();
      this.#term = leader.term;
      this.#follower.follow(leader);
    };
    watchLeader(url, onLeader, new AbortController().signal);
    void this.#campaign(url, address);
  }

  /** One that cannot lead, as after a newer one has migrated the database, relays all the same. */
  async #campaign(url: string, address: string): Promise<void> {
    const { settings, log } = this.#parts;
    const { signal } = this.#leaving;
    const failures = settings.earlier?.failures ?? 0;
    // Another replica may do better.
    await sleep(Math.min(failures * RETRY_MS, MAX_RETRY_MS));
    for (let told = ''; !signal.aborted; await sleep(MAX_RETRY_MS)) {
      const leadership = await lead(url, { address, signal, log }).catch((error: unknown) => {
        const { message } = StockadeError.from(error);
        if (message !== told && !signal.aborted) log('this replica cannot lead', error);
        told = message;
      });
      if (!leadership) continue;
      if (signal.aborted) return leadership.store.close();
      return this.#takeOver(leadership).catch((error) =>
        this.#startAfresh('the take-over failed', error, failures + 1),
      );
    }
  }

  async #takeOver({ store, term, lost }: Leadership): Promise<void> {
    const { settings, stateDir, authority, log } = this.#parts;
    void lost.then((error) => this.#startAfresh('the lead is lost', error, 0));
    [this.#holdsLock, this.#term] = [true, term];
    this.#follower.close();
    const startedAt = performance.now();
    const onWorkerPort = (accept: (socket: Socket) => void): void => {
      this.#acceptWorker = accept;
      this.#relayPort.announce('recovering');
      this.#advance();
    };
    const direct = formatEndpoint({ host: settings.address, port: settings.ports.workers });
    const ground = clusterGround({ store, term, authority, direct, settings: settings.config.cluster, onWorkerPort });
    const stop = (): void => void process.kill(process.pid, 'SIGTERM');
    const composed = await composeOn(ground, { ...settings, stateDir, idleExitMs: undefined }, log, stop);
    await composed.fillPools();
    this.#leader = new Leader(composed, settings.ports.api);
    this.#relayPort.destination = this.#leader;
    this.#relayPort.announce('serving');
    this.#advance();
    log(`leading, in term ${term}, after ${Math.round(performance.now() - startedAt)} ms`);
  }

  /** Nothing of the old term may run on. An exit would do that too, but refuse connections until a supervisor has backed off. */
  #startAfresh(why: string, error: unknown, failures: number): void {
    const { settings, log } = this.#parts;
    log(why, error);
    try {
      if (this.#leaving.signal.aborted) return;
      this.#noteLeader();
      const earlier = { listening: descriptorsOf(this.#ports), ledAtMs: this.#ledAtMs, failures };
      becomeReplica({ ...settings, earlier });
    } catch (failure) {
      log('this replica cannot start afresh', failure);
    } finally {
      process.exit(1);
    }
  }

  #passClient(socket: Socket): boolean {
    if (!this.#leader) return this.#follower.line?.relayClient(socket) ?? false;
    this.#leader.accept(socket);
    return true;
  }

  #passWorker(socket: Socket): boolean {
    if (!this.#acceptWorker) return this.#follower.line?.relayWorker(socket) ?? false;
    this.#acceptWorker(socket);
    return true;
  }

  #advance(): void {
    this.#noteLeader();
    this.#workers.advance();
    this.#clients.advance();
  }

  /** A leader that still recovers counts, since it needs the workers, and they come only to a replica that is ready. */
  #noteLeader(): boolean {
    const state = this.#holdsLock ? this.#relayPort.state : (this.#follower.line?.state ?? 'standing-by');
    if (state !== 'standing-by') this.#ledAtMs = Date.now();
    return state !== 'standing-by';
  }

  #status(): ReplicaStatus {
    const isLed = this.#noteLeader();
    const ownRole = this.#leader ? 'leader' : 'recovering';
    const status: ReplicaStatus = {
      role: this.#holdsLock ? ownRole : isLed ? 'follower' : 'waiting',
      term: this.#term,
    };
    if (this.#leaving.signal.aborted) status.unready = 'it is stopping';
    // For as long as it holds connections, so that a short restart of PostgreSQL leaves the Service its replicas.
    else if (Date.now() - this.#ledAtMs > MAX_WAIT_MS) status.unready = 'it knows of no leader';
    return status;
  }
}
