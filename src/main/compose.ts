import { once } from 'node:events';
import { rmSync } from 'node:fs';
import { connect, createServer } from 'node:net';
import { Keys } from '../access/keys.ts';
import { findPolicy } from '../access/policy-choice.ts';
import { Projects } from '../access/projects.ts';
import type { Services } from '../api/services.ts';
import { AuditLog } from '../audit/audit-log.ts';
import { verifyAudit } from '../audit/verify.ts';
import type { Config } from '../config/config.ts';
import { statePaths } from '../config/data-dir.ts';
import type { Logger } from '../core/logger.ts';
import { VERSION } from '../core/version.ts';
import { Commands } from '../sandboxes/commands.ts';
import { Guests } from '../sandboxes/guests.ts';
import { Metrics } from '../sandboxes/metrics.ts';
import { Sandboxes } from '../sandboxes/sandboxes.ts';
import { BASE_IMAGE } from '../setup/base-recipe.ts';
import { openStore } from '../store/store.ts';
import { LocalWorker } from '../worker/local-worker.ts';
import type { Control, Worker } from '../worker/seam.ts';
import { connectWorker, serveWorker } from '../worker/socket-seam.ts';

export interface ServerSettings {
  instance: string;
  stateDir: string;
  port: number;
  idleExitMs: number | undefined;
  config: Config;
  configStamp: string;
  operatorKeyHashes: string[];
  /** With `socket`, the control plane and the worker share nothing but a socket, as they would on two machines. */
  seam: 'direct' | 'socket';
}

async function joinWorker(
  { instance, config, seam, stateDir }: ServerSettings,
  control: Control,
  log: Logger,
): Promise<Worker> {
  const makeWorker = (itsControl: Control): Worker => new LocalWorker(instance, config.host, itsControl, log);
  if (seam === 'direct') return makeWorker(control);
  const path = `${stateDir}/seam.sock`;
  rmSync(path, { force: true });
  const listener = createServer((socket) => {
    listener.close();
    serveWorker(socket, makeWorker);
  });
  await once(listener.listen(path), 'listening');
  return connectWorker(connect(path), control);
}

export interface Composed {
  services: Services;
  /** Call once the port is ours. */
  fillPools(): Promise<void>;
  /** Call once no request can come. */
  close(killSandboxes: boolean): Promise<void>;
}

/** The composition root: makes each part once, and takes back the sandboxes that are still running. */
export async function compose(
  settings: ServerSettings,
  log: Logger,
  stop: Services['server']['stop'],
): Promise<Composed> {
  const { config } = settings;
  const paths = statePaths(settings.stateDir);
  const images = new Map([['base', BASE_IMAGE]]);
  const worker = await joinWorker(
    settings,
    { ended: ({ id, epoch, ...ending }) => sandboxes.ended({ id, epoch }, ending) },
    log,
  );
  const store = await openStore(paths.database, `${import.meta.dirname}/better_sqlite3.node`);
  const audit = await AuditLog.open(store, paths.auditHead, log);
  const details = { version: VERSION, config };
  await audit.recordDurably({ type: 'server.start', message: `Starting Stockade ${VERSION}`, details });
  const projects = new Projects(store, audit);
  await projects.load();
  const keys = new Keys(store, audit, projects, config);
  await keys.load(settings.operatorKeyHashes);
  const sandboxes: Sandboxes = new Sandboxes({ config, store, audit, projects, worker, images, log });
  await sandboxes.recover();
  const guests = new Guests(sandboxes, worker, audit);
  const metrics = new Metrics(sandboxes, worker);
  const server: Services['server'] = {
    version: VERSION,
    startedAtMs: Date.now(),
    exitsWhenIdle: settings.idleExitMs !== undefined,
    status: () => worker.status(),
    verifyAudit: (anchors) => verifyAudit(store, paths.auditHead, [audit.head, ...anchors]),
    stop,
  };
  return {
    services: {
      config,
      store,
      audit,
      keys,
      projects,
      sandboxes,
      guests,
      metrics,
      server,
      log,
      commands: new Commands(guests, worker, audit),
    },
    fillPools: () =>
      worker.setPools(
        config.pools.map(({ template, policy, size }) => ({
          image: images.get(template) as string,
          policy: findPolicy(config, policy),
          size,
        })),
      ),
    async close(killSandboxes) {
      metrics.close();
      await sandboxes.settle();
      const ending = { reason: 'killed', detail: 'the server was stopped' } as const;
      if (killSandboxes) await Promise.all(sandboxes.all().map(({ ref }) => sandboxes.ended(ref, ending)));
      // The log comes first, since the jailer's clean-up may outlast the time that a stop is given.
      await audit.close();
      await worker.close().catch((error) => log('the warm pool was not emptied', error));
      await store.close();
    },
  };
}
