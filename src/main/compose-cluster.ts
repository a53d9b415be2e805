import type { Socket } from 'node:net';
import type { ClusterSettings } from '../config/cluster-section.ts';
import { WorkerPort } from '../fleet/enrolment-port.ts';
import { Fleet } from '../fleet/fleet.ts';
import type { ClusterAuthority } from '../link/authority.ts';
import type { Store } from '../store/store.ts';
import { composeDepot } from './compose-depot.ts';
import { composeDrain } from './compose-drain.ts';
import type { Ground, WorkerParts, Workers } from './ground.ts';

export interface ClusterParts {
  store: Store;
  term: number;
  authority: ClusterAuthority;
  settings: ClusterSettings;
  /** This replica's own worker port, as `host:port`. */
  direct: string;
  /** Called long before the API can be served, since the leases of workers are running out. */
  onWorkerPort(accept: (socket: Socket) => void): void;
}

async function openFleet(cluster: ClusterParts, parts: WorkerParts): Promise<Workers> {
  const fleet = await Fleet.open({ ...parts, leaseMs: cluster.settings.leaseMs });
  const depot = await composeDepot({ ...parts, fleet });
  const port = await WorkerPort.open({ ...parts, ...cluster, join: fleet.join.bind(fleet) });
  cluster.onWorkerPort((socket) => port.accept(socket));
  return {
    worker: depot.depot,
    depot: depot.depot,
    attach(services) {
      depot.attach(services);
      // After a failure the next look, which comes soon, goes on.
      fleet.onMember(({ change }) => change === 'joined' && services.builtIns.look().catch(() => {}));
    },
    async compose(services) {
      const drain = composeDrain(services, { fleet, depot: depot.depot, leavingMs: cluster.settings.drainTimeoutMs });
      return {
        services: { fleet, workerPort: port, ...drain.services },
        start: () => depot.start().then(drain.start),
        async close() {
          await drain.close?.();
          await depot.close();
        },
      };
    },
    // Sandboxes, gates, pools and images are the next leader's as they are.
    async stopServing() {
      await fleet.shutGates();
      await fleet.close();
      port.close();
    },
    close: async () => {},
  };
}

export function clusterGround(cluster: ClusterParts): Ground {
  const leader = { replica: cluster.direct, term: cluster.term };
  return { leader, openStore: async () => cluster.store, openWorkers: (parts) => openFleet(cluster, parts) };
}
