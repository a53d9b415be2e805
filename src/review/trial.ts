import { setTimeout as sleep } from 'node:timers/promises';
import type { Caller } from '../access/caller.ts';
import type { AuditLog } from '../audit/audit-log.ts';
import { queryAudit } from '../audit/query.ts';
import { verifyAudit } from '../audit/verify.ts';
import type { Environment } from '../catalogue/template.ts';
import { statePaths } from '../config/data-dir.ts';
import type { LiveConfig } from '../config/live-config.ts';
import { StockadeError } from '../core/errors.ts';
import { randomHex } from '../core/ids.ts';
import { identify, isAlive } from '../core/process-identity.ts';
import { whereabouts } from '../guest/probe/whereabouts.ts';
import type { Policy } from '../policy/policy.ts';
import type { Commands } from '../sandboxes/commands.ts';
import { lifeOf } from '../sandboxes/sandbox.ts';
import type { Workbench, Workbenches } from '../sandboxes/workbenches.ts';
import type { Secrets } from '../secrets/secrets.ts';
import type { Store } from '../store/store.ts';
import { type HostProcess, inspectProcess } from '../worker/inspection.ts';
import type { Worker } from '../worker/seam.ts';
import { openCanary } from './canary.ts';
import { type Evidence, sightSchema, whereaboutsSchema } from './evidence.ts';
import { runIntoLimits } from './hauls.ts';
import { foundIn, sensitiveIn, worthSeeking } from './leaks.ts';
import { planFor, REVIEW_LIFETIME_MS } from './plan.ts';
import { noAnswer, probe } from './probe.ts';

const END_WAIT_MS = 15_000;
const MAX_ENTRIES = 1000;
const MAX_WALKED_ENTRIES = 100_000;

export interface TrialParts {
  stateDir: string;
  config: LiveConfig;
  store: Store;
  audit: AuditLog;
  secrets: Secrets;
  worker: Worker;
  commands: Commands;
  workbenches: Workbenches;
}

export interface TrialRequest {
  caller: Caller;
  policy: Policy;
  environment: Environment;
  signal: AbortSignal;
}

/** Brings its deadline forward to now, and leaves the rest to the worker and the jailer. */
async function runIntoDeadline(worker: Worker, { sandbox, visit }: Workbench): Promise<Evidence['deadline']> {
  const running = (await worker.inspect(sandbox.ref)).processes.map(({ pid }) => identify(pid));
  await worker.setLife({ ...lifeOf(sandbox), deadlineMs: Date.now() });
  const giveUpAt = performance.now() + END_WAIT_MS;
  while ((!sandbox.gone || running.some(isAlive)) && performance.now() < giveUpAt)
    await sleep(10, undefined, { signal: visit.signal });
  return { ending: sandbox.gone?.message, processes: running.length, survivors: running.filter(isAlive).length };
}

function refusesRoot(bench: Workbench): Promise<boolean> {
  return bench
    .call('stat', { user: 'root', path: '/' })
    .then((call) => call.result())
    .then(
      () => false,
      (error: unknown) => StockadeError.from(error).code === 'denied',
    );
}

/** Starts two sealed sandboxes, probes one with the other beside it, and ends both. */
export async function holdTrial(parts: TrialParts, request: TrialRequest): Promise<Evidence & { sandboxes: string[] }> {
  const { audit, commands, store, worker } = parts;
  const { caller, environment, signal } = request;
  const floor = audit.head.seq;
  const variables = { own: randomHex(32), neighbours: randomHex(32) };
  const canary = await openCanary();
  const plan = planFor({
    policy: request.policy,
    tag: randomHex(10),
    canary: { port: canary.port, word: canary.word },
    hostFiles: [statePaths(parts.stateDir).database, process.execPath],
  });
  const limits = { ...plan.policy.limits, lifetimeMs: REVIEW_LIFETIME_MS };
  const inSandbox = <T>(variable: string, work: (bench: Workbench) => Promise<T>): Promise<T> =>
    parts.workbenches.use(
      {
        ...{ project: caller.project, actor: caller, purpose: 'a review', sealed: true, signal },
        ...{ image: environment.image, origins: environment.origins },
        policy: { ...plan.policy, limits, idleMs: undefined },
        env: { ...environment.env, STOCKADE_REVIEW: variable },
      },
      work,
    );
  const examine = async (next: Workbench, bench: Workbench) => {
    const stayed = await probe(commands, next, plan.stay, whereaboutsSchema);
    if (!stayed.seen) throw noAnswer(stayed);
    const looked = await probe(commands, bench, plan.look, sightSchema);
    if (!looked.seen) throw noAnswer(looked);
    const inspection = await worker.inspect(bench.sandbox.ref);
    const seen = {
      ...{ sight: looked.seen, neighbour: stayed.seen, inspection },
      rootRefused: plan.look.climb && (await refusesRoot(bench)),
      deadline: await runIntoDeadline(worker, next),
      hauls: await runIntoLimits(parts, bench, inspection),
    };
    return { seen, record: bench.sandbox.record, sandboxes: [bench, next].map(({ sandbox }) => sandbox.record.id) };
  };
  const { seen, record, sandboxes } = await inSandbox(variables.neighbours, (next) =>
    inSandbox(variables.own, (bench) => examine(next, bench)),
  ).finally(canary.close);

  await audit.committed();
  const entries = await queryAudit(store, { sandbox: record.id, floor, limit: MAX_ENTRIES });
  const sought = [
    ...parts.secrets.storedValues().map(({ name, value }) => ({ name: `the secret ${name}`, value })),
    ...sensitiveIn(parts.config.current),
    ...[record.accessToken, record.trafficToken].map((value) => ({ name: "the sandbox's token", value })),
  ].filter(worthSeeking);
  const isShort = audit.head.seq - (await audit.checkpoints.anchor()).seq <= MAX_WALKED_ENTRIES;
  return {
    ...{ ...plan, ...seen, variables, entries, sandboxes },
    host: whereabouts(),
    server: inspectProcess(process.pid) as HostProcess,
    canaryHeard: canary.heard(),
    secrets: {
      sought: sought.length,
      inSandbox: await foundIn(seen.sight.texts.join('\n'), sought),
      inLog: await foundIn(Buffer.from(JSON.stringify(entries)).toString('latin1'), sought),
    },
    chain: isShort ? await verifyAudit(store, audit, []) : undefined,
  };
}
