import type { ServerResponse } from 'node:http';
import { hasLapsed } from '../../access/caller.ts';
import { formatDuration } from '../../core/units.ts';
import { Workspace, type WorkspaceParts } from './workspace.ts';

/** A host that has held a stream open does so for as long as it is there. Of any other, there are only its calls to go by. */
const LINGER_MS = { afterStream: 60_000, afterCall: 30 * 60_000 };
const KEY_CHECK_MS = 1000;

/** One host's dealings with the server. It says how long their workspace lasts. */
export class Session {
  readonly calls = new Set<{ id: string; cancel: AbortController }>();
  readonly #parts: WorkspaceParts;
  readonly #open = new Set<ServerResponse>();
  #workspace: Workspace | undefined;
  #lostBecause: string | undefined;
  #hasStreamed = false;
  #lingering: NodeJS.Timeout | undefined;
  #keyCheck: NodeJS.Timeout | undefined;
  isEnded = false;

  constructor(parts: WorkspaceParts, lostBecause: string | undefined) {
    this.#parts = parts;
    this.#lostBecause = lostBecause;
  }

  get isNamed(): boolean {
    return this.#parts.settings.isNamed;
  }

  get openRequests(): number {
    return this.#open.size;
  }

  /** Whether it can be forgotten at no loss. */
  get isSpare(): boolean {
    return this.#open.size === 0 && !this.#workspace;
  }

  get workspace(): Workspace {
    this.#workspace ??= new Workspace(this.#parts, this.#lostBecause);
    return this.#workspace;
  }

  /** The workspace lasts at least as long as this reply. */
  attend(response: ServerResponse): void {
    clearTimeout(this.#lingering);
    this.#keyCheck ??= setInterval(() => this.#checkKey(), KEY_CHECK_MS).unref();
    this.#open.add(response);
    this.#hasStreamed = this.#streams().length > 0;
    response.once('close', () => {
      this.#open.delete(response);
      if (this.#open.size === 0) this.#linger();
    });
  }

  /** `why` completes "The sandbox ended because …". */
  end(why: string): Promise<void> {
    this.isEnded = true;
    for (const { cancel } of this.calls) cancel.abort();
    for (const stream of this.#streams()) stream.end();
    return this.#release(why);
  }

  #streams(): ServerResponse[] {
    return [...this.#open].filter(({ req }) => req.method === 'GET');
  }

  #checkKey(): void {
    if (hasLapsed(this.#parts.caller)) void this.end('its key was revoked or has expired');
  }

  #linger(): void {
    const usual = this.#hasStreamed ? LINGER_MS.afterStream : LINGER_MS.afterCall;
    const ms = this.#workspace ? (this.#parts.settings.lingerMs ?? usual) : 0;
    const why = this.#hasStreamed ? 'its client went away' : `it was not used for ${formatDuration(ms)}`;
    this.#lingering = setTimeout(() => this.#release(why), ms).unref();
  }

  async #release(why: string): Promise<void> {
    const workspace = this.#workspace;
    clearInterval(this.#keyCheck);
    this.#keyCheck = undefined;
    this.#workspace = undefined;
    if (workspace) this.#lostBecause = workspace.lossOnClose(why);
    await workspace?.close(why);
  }
}
