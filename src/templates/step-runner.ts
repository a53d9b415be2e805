import { sha256 } from '../core/ids.ts';
import type { Image, VolumeMount } from '../core/image.ts';
import { oncePer } from '../policy/memo.ts';
import type { CallerNetwork } from '../policy/network.ts';
import type { Policy } from '../policy/policy.ts';
import type { Workbench } from '../sandboxes/workbenches.ts';
import type { StepHeading } from './build-log.ts';
import type { Job } from './job.ts';

/** Work that runs the build's own code is done under the policy, with its network or with none. */
type Access = 'network' | 'no-network';

/** With none, the gate's CA and the presets' settings are not written, so a step cannot copy them into its layer. */
const NO_GRANTS = { network: [], unmatched: 'deny', clients: { env: {}, files: {} } } satisfies Partial<Policy>;

export interface Work<Facts> {
  /** All that the outcome depends on, besides the image and the policy. Only its hash is kept. */
  recipe: unknown[];
  access?: Access;
  env?: Record<string, string>;
  /** What it changes is thrown away. */
  onlyLooks?: boolean;
  /** Runs on a miss, before the workbench opens. */
  prepare?(): Promise<VolumeMount[]>;
  perform(bench: Workbench): Promise<Facts>;
}

interface Outcome<Facts> {
  layers: string[];
  facts: Facts;
}

/** Raise it when the same recipe would come to give another result. */
const RECIPES_VERSION = 1;

const digestOf = oncePer((policy: Policy) => sha256(JSON.stringify(policy)));

export const stacked = ({ base, layers }: Image, more: string[]): Image => ({ base, layers: [...layers, ...more] });

/** Does one step's work, each piece from the cache if it can, and tells the log which it was. */
export class StepRunner {
  readonly job: Job;
  readonly #heading: Omit<StepHeading, 'cached'>;
  readonly #force: boolean;
  #isAnnounced = false;
  #hasHit = false;

  constructor(job: Job, heading: Omit<StepHeading, 'cached'>, force: boolean) {
    this.job = job;
    this.#heading = heading;
    this.#force = force || job.force;
  }

  /** Puts the step's heading in the log, if it is not there yet. */
  announce(cached = false): void {
    if (!this.#isAnnounced) this.job.log.step({ ...this.#heading, cached });
    this.#isAnnounced = true;
  }

  finish(): void {
    this.announce(this.#hasHit);
  }

  note(level: 'info' | 'warn', message: string): void {
    this.announce();
    this.job.log.note(level, message);
  }

  apply<Facts>(image: Image, work: Work<Facts>): Promise<Outcome<Facts>> {
    const { policy, allowOut } = this.job.terms();
    const terms = work.access && [work.access, digestOf(policy), allowOut];
    return this.cached(image, [terms, ...work.recipe], async () => {
      const volumes = await work.prepare?.();
      return this.inWorkbench(image, { ...work, volumes }, async (bench) => {
        const facts = await work.perform(bench);
        if (work.onlyLooks) return { layers: [], facts };
        if (work.access) await (await bench.call('unconfigure', {})).result();
        const { layer, release } = await bench.commit();
        this.job.defer(release);
        return { layers: [layer], facts };
      });
    });
  }

  /** A parent is known by its layers' ids, so whatever is made anew makes all that follows it miss. */
  async cached<Facts>(image: Image, recipe: unknown[], make: () => Promise<Outcome<Facts>>): Promise<Outcome<Facts>> {
    const { parts, caller, defer, used, template } = this.job;
    const { project } = caller;
    const key = sha256(JSON.stringify([RECIPES_VERSION, image.base, image.layers, recipe]));
    const hit = this.#force ? undefined : parts.steps.get(project, key);
    if (hit) {
      this.#hasHit = true;
      defer(parts.storage.hold(hit.layers));
      await used(parts.steps, key);
      return { layers: hit.layers, facts: hit.facts as Facts };
    }
    await parts.storage.requireRoom(project, 0);
    const { layers, facts } = await this.inTurn(make);
    await parts.steps.put({ project, key, layers, facts }, template);
    await used(parts.steps, key);
    return { layers, facts };
  }

  inTurn<T>(work: () => Promise<T>): Promise<T> {
    const { parts, caller, signal } = this.job;
    this.announce();
    return parts.queue.run(caller.project, signal, () => this.note('info', 'Waiting for other builds'), work);
  }

  inWorkbench<T>(
    image: Image,
    { access, volumes, env }: Pick<Work<T>, 'access' | 'env'> & { volumes?: VolumeMount[] },
    work: (bench: Workbench) => Promise<T>,
  ): Promise<T> {
    const { parts, caller, signal, log, dialect } = this.job;
    const { policy, allowOut } = this.job.terms();
    const network: CallerNetwork = access === 'network' ? { allowOut } : { allowInternetAccess: false };
    const request = { project: caller.project, actor: caller, purpose: 'a build', image, volumes, env, signal };
    const terms = access
      ? { policy: access === 'network' ? policy : { ...policy, ...NO_GRANTS }, network }
      : { diskBytes: policy.limits.diskBytes };
    return parts.workbenches.use({ ...request, ...terms }, (bench) => {
      parts.gateNotes.follow(bench.sandbox, log, dialect);
      return work(bench);
    });
  }
}
