import fc from 'fast-check';
import { expect, test } from 'vitest';
import { LEASE_MS, pass, request, simulatedFleets } from '../../test/support/simulated-fleet.ts';
import { SimulatedWorker } from '../../test/support/simulated-worker.ts';
import { keyOf, specOf } from '../worker/seam.ts';

const { elect, reset } = simulatedFleets();
const NAMES = ['a', 'b', 'c'];
const SANDBOXES = ['s0', 's1', 's2', 's3'];

/** A control plane that starts each sandbox again on its disk, wherever it can, and believes what the fleet acknowledges. */
class World {
  /** With those that a new boot has replaced, whose processes are left to themselves. */
  machines = [];
  rows = new Map();
  epochs = new Map();
  /** Acknowledged as killed, or reported as lost. */
  dead = new Set();
  frozen = new Set();
  busy = new Set();
  wrongs = [];
  turn = 0;

  async begin(latencyMs) {
    this.latencyMs = latencyMs;
    await this.takeOver(false);
    for (const name of NAMES) this.reboot(name);
    await pass(20 * latencyMs);
  }

  worker(name) {
    return this.machines.findLast((machine) => machine.name === name);
  }

  check = () => {
    const running = this.machines.flatMap((machine) => machine.running());
    if (new Set(running.map(({ id }) => id)).size < running.length) this.wrongs.push('one runs twice');
    if (running.some((one) => this.dead.has(keyOf(one)))) this.wrongs.push('one runs after its end');
    if (running.some((one) => this.frozen.has(keyOf(one)))) this.wrongs.push('one runs while frozen');
  };

  /** Only the leader of the moment can acknowledge anything. */
  attempt(id, call, acknowledge) {
    const { leader, busy } = this;
    busy.add(id);
    call(leader.fleet)
      .then((result) => leader === this.leader && acknowledge(result))
      .catch(({ code, message }) => (code && code !== 'internal') || this.wrongs.push(message))
      .finally(() => busy.delete(id) && this.check());
  }

  start(id) {
    if (this.rows.has(id) || this.busy.has(id)) return;
    const epoch = (this.epochs.get(id) ?? 0) + 1;
    const wanted = request({ id, epoch, disk: `disk-${id}`, fromDisk: true });
    this.attempt(
      id,
      async (fleet) => fleet.startOn(fleet.place(wanted, { prefer: () => (this.turn++ % 4) * 10 }).name, wanted),
      ({ slot, startedAtMs }) =>
        this.epochs.set(id, epoch) && this.rows.set(id, { ...specOf(wanted, startedAtMs), slot }),
    );
  }

  kill(id) {
    const row = this.rows.get(id);
    if (!this.rows.delete(id)) return;
    this.attempt(
      'a kill holds up nothing',
      (fleet) => fleet.stop(row),
      () => this.dead.add(keyOf(row)),
    );
  }

  toggleFreeze(id) {
    const row = this.rows.get(id);
    if (!row || this.busy.has(id)) return;
    row.frozen = !row.frozen;
    this.frozen.delete(keyOf(row));
    this.attempt(
      id,
      (fleet) => fleet.setTerms({ ...row }),
      () => row.frozen && this.frozen.add(keyOf(row)),
    );
  }

  reboot(name) {
    this.worker(name)?.silence();
    const machine = new SimulatedWorker(name, { boot: `${this.machines.length}`, latencyMs: () => this.latencyMs });
    machine.onChange = this.check;
    this.machines.push(machine);
    machine.join(this.leader.fleet);
  }

  async takeOver(oldLingers) {
    if (this.leader) this.leader.isDeposed = true;
    if (!oldLingers) await this.leader?.fleet.close();
    const leader = await elect();
    this.leader = leader;
    this.busy = new Set();
    leader.onEnded = (ref) => {
      if (leader !== this.leader) return;
      if (this.rows.get(ref.id)?.epoch === ref.epoch) this.rows.delete(ref.id);
      this.dead.add(keyOf(ref));
      this.check();
    };
    await leader.fleet.recover([...this.rows.values()].map((row) => ({ ...row })));
  }
}

const action = (name, values, weight, act) => ({
  weight,
  arbitrary: fc.constantFrom(...values).map((value) => ({ act: (world) => act(world, value), [name]: value })),
});

const anyAction = fc.oneof(
  action('start', SANDBOXES, 6, (world, id) => world.start(id)),
  action('kill', SANDBOXES, 2, (world, id) => world.kill(id)),
  action('toggleFreeze', SANDBOXES, 2, (world, id) => world.toggleFreeze(id)),
  action('hangUp', NAMES, 2, (world, name) => world.worker(name).hangUp()),
  action('silence', NAMES, 1, (world, name) => world.worker(name).silence()),
  action('loseAnswers', NAMES, 1, (world, name) => world.worker(name).silence('answers')),
  action('mend', NAMES, 1, (world, name) => world.worker(name).mend()),
  action('join', NAMES, 4, (world, name) => world.worker(name).join(world.leader.fleet)),
  action('reboot', NAMES, 1, (world, name) => world.reboot(name)),
  action('takeOver', [true, false], 1, (world, lingers) => world.takeOver(lingers)),
  action('pass', [0, 10, 30, 70, 900, LEASE_MS, LEASE_MS + 1000], 10, (_, ms) => pass(ms)),
);

test('through cuts, losses, new boots and take-overs, no sandbox runs twice, after its end or while frozen, and all ends well', async () => {
  const story = fc.array(anyAction, { minLength: 20, maxLength: 80, size: 'max' });
  const property = fc.asyncProperty(fc.constantFrom(0, 10, 100), story, async (latencyMs, actions) => {
    const world = new World();
    await world.begin(latencyMs);
    for (const { act } of actions) await act(world);

    for (let round = 0; round < 3; round++) {
      for (const name of NAMES) world.worker(name).join(world.leader.fleet);
      await pass(2 * LEASE_MS);
    }
    const describe = (all) => all.map((one) => `${keyOf(one)} ${one.frozen}`).sort();
    const held = NAMES.flatMap((name) => [...world.worker(name).sandboxes.values()]);
    expect(world.wrongs).toEqual([]);
    expect(describe(held)).toEqual(describe([...world.rows.values()]));
    expect(world.leader.fleet.members().map(({ state }) => state)).toEqual(['ready', 'ready', 'ready']);
    expect([...world.busy, (await Promise.all([world.leader.fleet.status(), pass(500)]))[0].sandboxes]).toEqual([
      held.length,
    ]);
  });
  await fc.assert(property.afterEach(reset), { numRuns: 60 });
});
