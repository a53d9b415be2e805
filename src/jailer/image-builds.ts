import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { text } from 'node:stream/consumers';
import { type PlainError, StockadeError } from '../core/errors.ts';
import { BUILD_BYTES, type WorkloadTemplate } from '../core/workload-templates.ts';
import type { Shelf } from './shelf.ts';
import type { JailerSettings } from './slot-builder.ts';

/** Has set-up's own code build an image, in a process that outlives this one. A server chooses only which. */
export class ImageBuilds {
  readonly #settings: JailerSettings;
  readonly #shelf: Shelf;
  /** Unlike the jailer, it has the host's network and none of the sandboxes' mounts. */
  readonly #supervisor = process.ppid;
  readonly #running = new Map<WorkloadTemplate, Promise<{ failure?: PlainError }>>();

  constructor(settings: JailerSettings, shelf: Shelf) {
    this.#settings = settings;
    this.#shelf = shelf;
  }

  build(template: WorkloadTemplate): Promise<{ failure?: PlainError }> {
    const outcome =
      this.#running.get(template) ??
      this.#shelf
        .withRoom(BUILD_BYTES, () => this.#run(template))
        .then(
          () => ({}),
          (error: unknown) => ({ failure: StockadeError.from(error).toJSON() }),
        )
        .finally(() => this.#running.delete(template));
    this.#running.set(template, outcome);
    return outcome;
  }

  async #run(template: WorkloadTemplate): Promise<void> {
    const hint = `Run "stockade setup ${template}" on the server's host.`;
    if (process.ppid !== this.#supervisor)
      throw new StockadeError('unavailable', "The jailer's supervisor has gone, so it cannot build an image", { hint });
    const { programDir, instance } = this.#settings;
    const builder = [process.execPath, `${programDir}/image-builder.mjs`, instance, template];
    const child = spawn('nsenter', [`--target=${this.#supervisor}`, '--mount', '--net', ...builder], {
      detached: true,
      env: { PATH: process.env.PATH },
      stdio: ['ignore', 'pipe', 'inherit'],
    });
    const [output, [status, signal]] = await Promise.all([text(child.stdout), once(child, 'close')]);
    if (output !== '') throw StockadeError.revive(JSON.parse(output));
    if (status !== 0)
      throw new StockadeError('unavailable', `The build of the ${template} image ended with ${signal ?? status}`, {
        hint,
      });
  }
}
