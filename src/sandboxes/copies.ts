import { type Environment, type Memory, withLayer } from '../catalogue/template.ts';
import { StockadeError } from '../core/errors.ts';
import { MAX_LAYERS } from '../core/image.ts';
import { hasOwnKernel } from '../core/tiers.ts';
import { asksFilesOnly } from './create-request.ts';
import type { LayerArchives } from './layer-archives.ts';
import type { Lives } from './lives.ts';
import { memoryOf, refusal, WAYS_OUT } from './memory.ts';
import { type Sandbox, type SandboxRecord, storedFor } from './sandbox.ts';
import { eventOf, notStoredEvent } from './sandbox-events.ts';
import type { Sandboxes, SandboxesParts } from './sandboxes.ts';

export interface CopiesParts extends SandboxesParts {
  sandboxes: Sandboxes;
  lives: Lives;
  layerArchives: LayerArchives;
}

export interface CopyRequest {
  actor: string;
  /** These two are for the audit log. */
  message: string;
  details: object;
  filesOnly?: boolean;
  /** For a fork, whose memory is needed only until its copies are up. */
  fleeting?: boolean;
  signal: AbortSignal;
}

export interface Copy {
  environment: Environment;
  memory?: Memory;
  /** Completes "Memory was not kept because …", if it was wanted and the tier can keep it. */
  notKeptBecause?: string;
}

type Release = () => Promise<void>;

export function obstacleOf(
  { frozen, paused, volumes, environment }: SandboxRecord,
  { fleeting }: CopyRequest,
): string | undefined {
  // A guest must run for a moment to be stored.
  if (frozen !== undefined) return 'the sandbox is frozen';
  if (paused) return 'the sandbox is paused';
  if (volumes.length > 0 && !fleeting) return 'the sandbox has volumes, which may change under it';
  // Processes have files open in the layers that a squash replaces.
  return environment.image.layers.length >= MAX_LAYERS ? 'its layers had to be merged' : undefined;
}

/** Copies of a sandbox as it is at one moment, taken while it runs on: its files, and its memory if it has a kernel of its own. */
export class Copies {
  readonly #parts: CopiesParts;

  constructor(parts: CopiesParts) {
    this.#parts = parts;
  }

  /** All of the copy is held until `use` resolves. */
  async with<T>(sandbox: Sandbox, request: CopyRequest, use: (copy: Copy) => Promise<T>): Promise<T> {
    const { audit, layerArchives, lives, sandboxes, storage } = this.#parts;
    const { record } = sandbox;
    const { project, policy, metadata, limits } = record;
    const { actor, message, signal } = request;
    const wantsMemory = hasOwnKernel(policy.tier) && !request.filesOnly && !asksFilesOnly(metadata, 'copies');
    const releases: Release[] = [];
    await storage.requireRoom(project, 0);
    if (wantsMemory && record.frozen === undefined) await lives.wakeIfIdle({ sandbox, actor, signal });
    try {
      // The copy begins in the sandbox's turn, and does not keep a freeze or a reload waiting.
      const { copying, notKeptBecause } = await sandboxes.change(sandbox, async () => {
        const obstacle = wantsMemory ? obstacleOf(record, request) : undefined;
        const memory = wantsMemory && !obstacle;
        const details = { ...request.details, tier: policy.tier, memory, notKeptBecause: obstacle };
        await audit.record(eventOf(record, 'snapshot.create', actor, message, details));
        releases.push(storage.hold(storedFor(record)));
        const begun = memory ? this.#checkpoint(sandbox, request, releases) : this.#capture(sandbox, releases);
        return { copying: begun, notKeptBecause: obstacle };
      });
      const copy = await copying;
      const environment = { ...copy.environment, cpus: limits.cpus, memoryBytes: limits.memoryBytes };
      if (environment.image.layers.length > MAX_LAYERS) {
        const squashed = await layerArchives.squash(project, environment.image, signal);
        releases.push(squashed.release);
        environment.image = squashed.image;
      }
      if (!request.fleeting) await storage.keep(project, environment.image);
      // A caller that has hung up will never learn of it.
      signal.throwIfAborted();
      return await use({ ...copy, environment, notKeptBecause });
    } finally {
      await Promise.all(releases.map((release) => release()));
    }
  }

  async #capture({ record, ref }: Sandbox, releases: Release[]): Promise<Copy> {
    const { storage } = this.#parts;
    const { slot, disk, environment, project } = record;
    const source = slot ? { sandbox: ref } : disk && { stored: disk };
    if (!source) return { environment };
    const { layer, bytes, release } = await storage.capture(source, undefined, { fleeting: true });
    releases.push(release);
    await storage.requireRoom(project, bytes);
    return { environment: withLayer(environment, layer) };
  }

  async #checkpoint({ record, ref }: Sandbox, { fleeting }: CopyRequest, releases: Release[]): Promise<Copy> {
    const { audit, storage } = this.#parts;
    const [layer, memory] = [storage.newId(), storage.newId()];
    const copy = { environment: withLayer(record.environment, layer), memory: memoryOf(record, memory) };
    releases.push(storage.hold([layer, memory]));
    await storage.checkpoint(record.project, { sandbox: ref, memory, layer, fleeting }).catch((cause: unknown) => {
      const error = StockadeError.from(cause);
      audit.note(notStoredEvent(record, 'The sandbox was not copied', error));
      throw refusal('The sandbox was not copied', error, error.code === 'unavailable' ? 'Try again.' : WAYS_OUT.copy);
    });
    return copy;
  }
}
