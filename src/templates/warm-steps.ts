import type { Storage } from '../catalogue/storage.ts';
import type { LiveConfig } from '../config/live-config.ts';
import { partsOf } from '../core/image.ts';
import type { Logger } from '../core/logger.ts';
import type { Pools } from '../sandboxes/pools.ts';
import type { PoolSpec } from '../worker/seam.ts';

export type WarmStep = Pick<PoolSpec, 'image' | 'policy'>;

interface Kept {
  spec: PoolSpec;
  timer: NodeJS.Timeout;
  release(): Promise<void>;
}

const KEEP_MS = 120_000;
const MAX_PROJECTS = 4;

/** Whoever has changed a step is likely to change it again, so a slot waits for a while on what lies below it. */
export class WarmSteps {
  readonly #parts: { config: LiveConfig; pools: Pools; storage: Storage; log: Logger };
  /** By project, oldest first. */
  readonly #kept = new Map<string, Kept>();

  constructor(parts: { config: LiveConfig; pools: Pools; storage: Storage; log: Logger }) {
    this.#parts = parts;
  }

  /** A server whose config has no pools keeps nothing warm. */
  keep(project: string, { image, policy }: WarmStep): Promise<void> {
    const { config, storage, log } = this.#parts;
    if (!config.current.pools.some(({ size }) => size > 0)) return Promise.resolve();
    const replaced = [
      project,
      ...[...this.#kept.keys()].filter((other) => other !== project).slice(0, 1 - MAX_PROJECTS),
    ];
    const expire = (): void => void this.drop([project]).catch((error) => log('a warm step was not dropped', error));
    const gone = this.#take(replaced);
    this.#kept.set(project, {
      spec: { project, template: '(build)', image, policy, limits: policy.limits, size: 1 },
      timer: setTimeout(expire, KEEP_MS).unref(),
      release: storage.hold(partsOf(image)),
    });
    return this.#apply(gone);
  }

  /** Resolves when their layers have been let go. */
  async drop(projects: Iterable<string> = this.#kept.keys()): Promise<void> {
    const gone = this.#take([...projects]);
    if (gone.length > 0) await this.#apply(gone);
  }

  #take(projects: string[]): Kept[] {
    return projects.flatMap((project) => {
      const kept = this.#kept.get(project);
      this.#kept.delete(project);
      clearTimeout(kept?.timer);
      return kept ?? [];
    });
  }

  async #apply(gone: Kept[]): Promise<void> {
    try {
      await this.#parts.pools.setPassing([...this.#kept.values()].map(({ spec }) => spec));
    } finally {
      for (const { release } of gone) await release();
    }
  }
}
