import { sha256 } from '../core/ids.ts';
import type { Image, VolumeMount } from '../core/image.ts';
import { MiB } from '../core/units.ts';
import { oncePer } from '../policy/memo.ts';
import type { Policy } from '../policy/policy.ts';
import type { Workbench } from '../sandboxes/workbenches.ts';
import type { BenchTerms } from './benches.ts';
import type { StepHeading } from './build-log.ts';
import type { Job } from './job.ts';

export interface Work<Facts> extends Pick<BenchTerms, 'access' | 'env'> {
  /** All that the outcome depends on, besides the image and the policy. Only its hash is kept. */
  recipe: unknown[];
  /** If so, whatever it changed is thrown away. */
  leavesNoLayer?(facts: Facts): boolean;
  /** Runs on a miss, before the workbench opens. */
  prepare?(): Promise<VolumeMount[]>;
  /** It may go on in the workbench that made the image's top layer, if that is still open. */
  mayContinue?: boolean;
  /** If it `continues`, its layer holds all of the top one too, and is to take its place. */
  perform(bench: Workbench, continues: boolean): Promise<Facts>;
}

interface StepOptions {
  force?: boolean;
  /** No later step changes files, so the finish can use this one's workbench. */
  isLast?: boolean;
}

interface Outcome<Facts> {
  layers: string[];
  facts: Facts;
}

/** Raise it when the same recipe would come to give another result. */
const RECIPES_VERSION = 1;

/** Past this, copying a layer again takes longer than a new workbench would. */
const MAX_COPIED_TWICE_BYTES = 32 * MiB;

const digestOf = oncePer((policy: Policy) => sha256(JSON.stringify(policy)));

export const stacked = ({ base, layers }: Image, more: string[]): Image => ({ base, layers: [...layers, ...more] });

/** Does one step's work, each piece from the cache if it can, and tells the log which it was. */
export class StepRunner {
  readonly job: Job;
  readonly #heading: Omit<StepHeading, 'cached'>;
  readonly #options: StepOptions;
  #isAnnounced = false;
  #hasHit = false;

  constructor(job: Job, heading: Omit<StepHeading, 'cached'>, options: StepOptions) {
    this.job = job;
    this.#heading = heading;
    this.#options = options;
  }

  /** Puts the step's heading in the log, if it is not there yet. */
  announce(cached = false): void {
    if (!this.#isAnnounced) this.job.log.step({ ...this.#heading, cached });
    this.#isAnnounced = true;
  }

  finish(): void {
    if (this.#hasHit && !this.#isAnnounced) this.job.progress.hasHit = true;
    this.announce(this.#hasHit);
  }

  note(level: 'info' | 'warn', message: string): void {
    this.announce();
    this.job.log.note(level, message);
  }

  apply<Facts>(image: Image, work: Work<Facts>): Promise<Outcome<Facts>> {
    const { policy, allowOut } = this.job.terms();
    const terms = work.access && [work.access, digestOf(policy), allowOut];
    const { benches, defer } = this.job;
    return this.cached(image, [terms, ...work.recipe], async () => {
      const kept = work.mayContinue ? benches.take(image) : undefined;
      const volumes = (await work.prepare?.()) ?? [];
      const bench = kept ?? (await benches.open(image, { ...work, volumes }));
      try {
        const facts = await work.perform(bench, kept !== undefined);
        if (work.leavesNoLayer?.(facts)) return { layers: [], facts };
        if (work.access || kept) await (await bench.call('unconfigure', {})).result();
        const { layer, bytes, release } = await bench.commit();
        defer(release);
        const isWorthKeeping = this.#options.isLast && volumes.length === 0 && bytes <= MAX_COPIED_TWICE_BYTES;
        if (isWorthKeeping) benches.keep(bench, stacked(image, [layer]));
        return { layers: [layer], facts };
      } finally {
        benches.dismiss(bench);
      }
    });
  }

  /** A parent is known by its layers' ids, so whatever is made anew makes all that follows it miss. */
  async cached<Facts>(image: Image, recipe: unknown[], make: () => Promise<Outcome<Facts>>): Promise<Outcome<Facts>> {
    const { parts, caller, defer, used, template, progress } = this.job;
    const { project } = caller;
    const key = sha256(JSON.stringify([RECIPES_VERSION, image.base, image.layers, recipe]));
    const hit = this.#options.force || this.job.force ? undefined : parts.steps.get(project, key);
    if (hit) {
      this.#hasHit = true;
      defer(parts.storage.hold(hit.layers));
      await used(parts.steps, key);
      return { layers: hit.layers, facts: hit.facts as Facts };
    }
    if (progress.hasHit) progress.firstChanged ??= { image, policy: this.job.terms().policy };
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
}
