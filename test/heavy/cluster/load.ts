import { setTimeout as sleep } from 'node:timers/promises';
import { Sandbox } from 'e2b';
import { expect } from 'vitest';
import { auditOf, output } from '../../support/fixtures.ts';
import { until } from '../../support/server.ts';

const CLIENTS = 2;
const KEPT_BY_EACH = 3;
const PAUSE_MS = 150;
const REQUEST_TIMEOUT_MS = 3000;

/** Clients that make, use and kill sandboxes, and note what the cluster has acknowledged. Any call may fail. */
export class Load {
  /** Each `{ sandbox, worker, lines, killed }`, where `killed` is `asked` until it is `acknowledged`. */
  made = [];
  #release;
  #isOver = false;
  #rounds = 0;

  constructor(release) {
    this.#release = release;
    this.clients = Array.from({ length: CLIENTS }, () => this.#work([]));
  }

  async #work(own) {
    for (; !this.#isOver; await sleep(PAUSE_MS)) await this.#round(own).catch(() => {});
  }

  async #round(own) {
    const sandbox = await this.#release.create({ timeoutMs: 600_000, requestTimeoutMs: REQUEST_TIMEOUT_MS });
    const made = { sandbox, lines: [] };
    this.made.push(made);
    own.push(made);
    made.worker = await this.#release.workerOf(sandbox.sandboxId).catch(() => undefined);
    const line = `round ${this.#rounds}`;
    const write = async ({ sandbox, lines }) => {
      await sandbox.commands.run(`echo ${line} >>lines`, { timeoutMs: REQUEST_TIMEOUT_MS });
      lines.push(line);
    };
    await write(made);
    if (own.length > KEPT_BY_EACH) {
      const oldest = Object.assign(own.shift(), { killed: 'asked' });
      if (await oldest.sandbox.kill()) oldest.killed = 'acknowledged';
    }
    this.#rounds++;
  }

  /** Waits for so many more rounds in which nothing failed. */
  progress(rounds) {
    const goal = this.#rounds + rounds;
    return until(() => this.#rounds >= goal, 'the load to make progress', 60_000);
  }

  async stop() {
    this.#isOver = true;
    await Promise.all(this.clients);
  }

  /** Each is as it was last acknowledged to be, unless it was on the worker `dead`, and is reported as lost. */
  async verify(dead) {
    const release = this.#release;
    for (const { sandbox, worker, lines, killed } of this.made) {
      const id = sandbox.sandboxId;
      const { status } = await release.api('GET', `/sandboxes/${id}`);
      if (killed === 'acknowledged') expect(status, `${id} was killed`).toBe(404);
      else if (status === 200) {
        const written = (await output(sandbox, 'cat lines; true')).split('\n');
        expect(written, `the file of ${id}`).toEqual(expect.arrayContaining(lines));
      } else {
        const reasons = (await auditOf(release, `sandbox=${id}&type=sandbox.end`)).map(({ details }) => details.reason);
        if (killed && !reasons.includes('lost')) continue;
        expect({ id, worker, reasons }).toEqual({ id, worker: dead ?? 'none is dead', reasons: ['lost'] });
      }
    }
  }
}

/** With those whose creation nobody heard of. */
export async function killAll(release) {
  const { body } = await release.api('GET', '/v2/sandboxes?limit=100');
  await Promise.all(body.map(({ sandboxID }) => Sandbox.kill(sandboxID, release.sdk)));
}
