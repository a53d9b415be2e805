import { once } from 'node:events';
import { type AddressInfo, connect, createServer } from 'node:net';
import { monitorEventLoopDelay } from 'node:perf_hooks';
import type { Services } from '../../src/api/services.ts';
import type { ClusterSettings } from '../../src/config/cluster-section.ts';
import { loadConfig } from '../../src/config/load.ts';
import { randomHex, sha256 } from '../../src/core/ids.ts';
import { stderrLogger } from '../../src/core/logger.ts';
import { RpcPeer } from '../../src/core/rpc.ts';
import { slicesOf } from '../../src/core/slices.ts';
import type { Fleet } from '../../src/fleet/fleet.ts';
import { ClusterAuthority } from '../../src/link/authority.ts';
import type { Link, WorkerFacts } from '../../src/link/link.ts';
import { composeOn } from '../../src/main/compose.ts';
import { clusterGround } from '../../src/main/compose-cluster.ts';
import { Leader } from '../../src/main/replica-leader.ts';
import { Sandbox } from '../../src/sandboxes/sandbox.ts';
import { lead } from '../../src/store/leadership.ts';
import type { Control, Worker } from '../../src/worker/seam.ts';
import { MAX_MESSAGE_BYTES, seedOf, TEAMS, workerName } from './seeds.ts';

export interface LeaderTask {
  configPath: string;
  stateDir: string;
  /** Where the simulated workers answer. */
  socketPath: string;
  workers: WorkerFacts[];
}

export interface LeaderCalls {
  /** Resolves when it serves. */
  start(task: LeaderTask): Promise<{ port: number }>;
  /** Resolves when every worker has been reconciled, and holds a lease. */
  settled(): Promise<{ sandboxes: number }>;
  /** Replaces the one sandbox that there is by the rows of so many like it, for the next leader to find. */
  seed(count: number): Promise<void>;
  /** The longest that its event loop has stood still since the last call. */
  stallMs(): Promise<number>;
}

/** The link of a real worker, but for TLS and the checks of its replies. */
function linkTo(socketPath: string, facts: WorkerFacts, control: Control): Link {
  const handler = (method: string, argument: unknown) => control[method as keyof Control](argument as never);
  const peer = new RpcPeer(connect(socketPath), { name: facts.name, maxMessageBytes: MAX_MESSAGE_BYTES, handler });
  const calls = new Proxy({} as Worker & Link, {
    get: (_, method) => (method === 'then' ? undefined : (argument: unknown) => peer.call(String(method), argument)),
  });
  void peer.call('hello', facts.name);
  return {
    facts,
    worker: calls,
    renew: calls.renew,
    release: calls.release,
    closed: peer.closed,
    close: () => peer.close(),
  };
}

const log = stderrLogger('leader');
const delays = monitorEventLoopDelay({ resolution: 5 });
delays.enable();
let services: Services;

const calls: LeaderCalls = {
  async start({ configPath, stateDir, socketPath, workers }) {
    const config = loadConfig(configPath, { required: true });
    const settings = config.cluster as ClusterSettings;
    const authority = ClusterAuthority.open(settings.ca, settings.certificateLifeMs);
    const { store, term, lost } = await lead(settings.databaseUrl.sensitive, { address: '127.0.0.1:1', log });
    void lost.then((error) => Promise.reject(error));
    const ground = clusterGround({ store, term, authority, settings, direct: '127.0.0.1:1', onWorkerPort: () => {} });
    const operatorKeyHashes = [sha256(process.env.STOCKADE_API_KEY as string)];
    const composed = await composeOn(
      ground,
      { config, stateDir, operatorKeyHashes, idleExitMs: undefined },
      log,
      () => {},
    );
    await composed.fillPools();
    services = composed.services;
    for (const facts of workers) services.fleet?.join(facts, (control) => linkTo(socketPath, facts, control));
    const server = createServer({ noDelay: true }, (socket) => leader.accept(socket));
    await once(server.listen(0, '127.0.0.1'), 'listening');
    const { port } = server.address() as AddressInfo;
    const leader = new Leader(composed, port);
    return { port };
  },
  async settled() {
    const fleet = services.fleet as Fleet;
    while (fleet.members().some(({ state }) => state !== 'ready')) await new Promise((go) => setTimeout(go, 10));
    await services.builtIns.look();
    return { sandboxes: services.sandboxes.index.size };
  },
  async seed(count) {
    const { sandboxes, fleet } = services;
    const [{ record, deadlineMs }] = sandboxes.all() as [Sandbox];
    const workers = (fleet as Fleet).members().length;
    await sandboxes.rows.delete(record.id);
    for await (const numbers of slicesOf(Array.from({ length: count }, (_, number) => number))) {
      const made = numbers.map((number) => {
        const { id, worker, slot } = seedOf(number, workers);
        const own = {
          id,
          accessToken: randomHex(40),
          trafficToken: randomHex(40),
          slot: `${workerName(worker)}/${slot}`,
        };
        const metadata = { user: String(number), team: String(number % TEAMS) };
        return new Sandbox({ ...record, ...own, metadata, startedAtMs: record.startedAtMs - number }, deadlineMs);
      });
      await sandboxes.rows.insert(...made);
    }
  },
  async stallMs() {
    const longest = delays.max / 1e6;
    delays.reset();
    return longest;
  },
};

process.on('disconnect', () => process.exit(0));
process.on('message', async ([method, argument]: [keyof LeaderCalls, never]) =>
  process.send?.({ result: await calls[method](argument) }),
);
