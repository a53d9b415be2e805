import { isDeepStrictEqual } from 'node:util';
import type { Image, VolumeMount } from '../core/image.ts';
import type { Policy } from '../policy/policy.ts';
import type { Workbench } from '../sandboxes/workbenches.ts';
import type { Job } from './job.ts';

export interface BenchTerms {
  /** Work that runs the build's own code is done under the policy, with its network or with none. */
  access?: 'network' | 'no-network';
  env?: Record<string, string>;
  volumes?: VolumeMount[];
}

type Owner = Pick<Job, 'parts' | 'caller' | 'dialect' | 'log' | 'signal' | 'terms'>;

/** With none, the gate's CA and the presets' settings are not written, so a step cannot copy them into its layer. */
const NO_GRANTS = { network: [], unmatched: 'deny', clients: { env: {}, files: {} } } satisfies Partial<Policy>;

/** One build's workbenches. No step waits for one to close, but the build's end does. */
export class Benches {
  readonly #job: Owner;
  readonly #open = new Set<Workbench>();
  readonly #closing: Promise<void>[] = [];
  #kept: { bench: Workbench; image: Image } | undefined;

  constructor(job: Owner) {
    this.#job = job;
    // Each would close by itself, but then nobody could wait for that.
    job.signal.addEventListener('abort', () => this.#dismissAll());
  }

  async open(image: Image, { access, env, volumes }: BenchTerms): Promise<Workbench> {
    const { parts, caller, signal, log, dialect, terms } = this.#job;
    const { policy, allowOut } = terms();
    const rules = {
      network: { policy, network: { allowOut } },
      'no-network': { policy: { ...policy, ...NO_GRANTS }, network: { allowInternetAccess: false } },
      errand: { diskBytes: policy.limits.diskBytes },
    }[access ?? 'errand'];
    this.#dismissKept();
    const request = { project: caller.project, actor: caller, purpose: 'a build', image, volumes, env, signal };
    const bench = await parts.workbenches.open({ ...request, ...rules });
    this.#open.add(bench);
    parts.gateNotes.follow(bench.sandbox, log, dialect);
    return bench;
  }

  async use<T>(image: Image, terms: BenchTerms, work: (bench: Workbench) => Promise<T>): Promise<T> {
    const bench = await this.open(image, terms);
    try {
      return await work(bench);
    } finally {
      this.dismiss(bench);
    }
  }

  /** Leaves a workbench, whose files are now those of `image`, open until another is needed. */
  keep(bench: Workbench, image: Image): void {
    this.#dismissKept();
    this.#kept = { bench, image };
  }

  /** The kept workbench, if it has just this image. */
  take(image: Image): Workbench | undefined {
    const kept = this.#kept;
    if (!kept || kept.bench.sandbox.gone || !isDeepStrictEqual(kept.image, image)) return undefined;
    this.#kept = undefined;
    return kept.bench;
  }

  dismiss(bench: Workbench): void {
    if (bench !== this.#kept?.bench && this.#open.delete(bench)) this.#closing.push(bench.close());
  }

  async close(): Promise<void> {
    this.#dismissAll();
    await Promise.all(this.#closing);
  }

  #dismissAll(): void {
    this.#kept = undefined;
    for (const bench of this.#open) this.dismiss(bench);
  }

  #dismissKept(): void {
    const kept = this.#kept;
    this.#kept = undefined;
    if (kept) this.dismiss(kept.bench);
  }
}
