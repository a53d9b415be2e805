import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { afterAll, afterEach, beforeAll, beforeEach, vi } from 'vitest';
import { newSandboxId } from '../../src/core/ids.ts';
import { Fleet } from '../../src/fleet/fleet.ts';
import { DEFAULT_POLICY } from '../../src/policy/policy.ts';
import { openStore } from '../../src/store/store.ts';
import { specOf } from '../../src/worker/seam.ts';
import { SimulatedWorker } from './simulated-worker.ts';

export const LEASE_MS = 4000;
/** A lease, the margin, and the time between two looks. */
export const VERDICT_MS = LEASE_MS + 1200;

export const pass = (ms) => vi.advanceTimersByTimeAsync(ms);

export const request = (changes = {}) => ({
  ...{ id: newSandboxId(), epoch: 1, env: {}, network: {}, volumes: [], frozen: false, pauseAtDeadline: false },
  ...{ policy: DEFAULT_POLICY, limits: DEFAULT_POLICY.limits, timeoutMs: 86_400_000 },
  image: { base: 'base-simulated', layers: [] },
  payer: { project: 'ours', session: 'one' },
  ...changes,
});

/** Shows how a promise has turned out so far. */
export function watch(promise) {
  const outcome = { state: 'pending', value: undefined };
  promise.then(
    (value) => Object.assign(outcome, { state: 'done', value }),
    (error) => Object.assign(outcome, { state: error.code, value: error }),
  );
  return outcome;
}

/** A real fleet on a real store, with a control plane that only takes notes. */
class Leader {
  /** What reached the control plane, as `[call, argument]`. */
  calls = [];
  events = [];
  onEnded = () => {};
  /** Its writes fail, as they do once it has lost the lock. */
  isDeposed = false;

  async open(store, leaseMs) {
    const note = (event) => void this.events.push(event);
    const answer = (call) => async (argument) => {
      this.calls.push([call, argument]);
      if (call === 'ended') this.onEnded(argument);
      return 'answered';
    };
    const fence = {
      transformQuery: ({ node }) => {
        if (this.isDeposed) throw new Error('The lock was lost');
        return node;
      },
      transformResult: async ({ result }) => result,
    };
    this.fleet = await Fleet.open({
      store: { ...store, db: store.db.withPlugin(fence) },
      audit: { note, noteRepeatable: note, record: async (event) => note(event) },
      control: new Proxy({}, { get: (_, call) => answer(call) }),
      leaseMs,
      log: () => {},
    });
    return this;
  }

  heard(name) {
    return this.calls.filter(([call]) => call === name).map(([, argument]) => argument);
  }

  async add(name, options = {}) {
    const worker = new SimulatedWorker(name, options);
    worker.join(this.fleet);
    await pass(0);
    return worker;
  }

  /** Gives what the next leader would find in the sandbox's row. */
  async start(changes = {}) {
    const wanted = request(changes);
    const { slot, startedAtMs } = await this.fleet.start(wanted);
    return { ...specOf(wanted, startedAtMs), slot };
  }
}

/** For a whole file: a store that each test finds empty, and a clock that moves only when it is told to. */
export function simulatedFleets() {
  let directory, store;
  const reset = async () => {
    vi.clearAllTimers();
    for (const table of ['workers', 'built_in_images']) await store.db.deleteFrom(table).execute();
  };
  beforeAll(async () => {
    directory = mkdtempSync(`${tmpdir()}/stockade-test-`);
    store = await openStore(`${directory}/state.db`);
  });
  beforeEach(() => void vi.useFakeTimers());
  afterEach(() => reset().finally(() => vi.useRealTimers()));
  afterAll(() => store.close().finally(() => rmSync(directory, { recursive: true })));
  const elect = (leaseMs = LEASE_MS) => new Leader().open(store, leaseMs);
  async function lead(sandboxes = [], leaseMs = LEASE_MS) {
    const leader = await elect(leaseMs);
    leader.kept = await leader.fleet.recover(sandboxes);
    return leader;
  }
  return { elect, lead, reset };
}
