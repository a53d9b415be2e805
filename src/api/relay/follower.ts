import { setTimeout as sleep } from 'node:timers/promises';
import { parseEndpoint } from '../../core/hostname.ts';
import type { Logger } from '../../core/logger.ts';
import type { Leader } from '../../store/leadership.ts';
import { LeaderLine, type LineParts } from './leader-line.ts';

const REDIAL_MS = 250;

/** Keeps a line to whichever other replica leads. */
export class Follower {
  line: LeaderLine | undefined;
  readonly #parts: LineParts;
  readonly #log: Logger;
  #wanted: Leader | undefined;
  #last: Leader | undefined;
  #isLeaving = false;

  constructor(parts: LineParts, log: Logger) {
    this.#parts = parts;
    this.#log = log;
  }

  /** A new term cuts all that was relayed to the earlier leader, whose node may have vanished without a word. */
  follow(leader: Leader): void {
    if (leader.term !== this.#last?.term) {
      // One that has started afresh and leads again may have said so before PostgreSQL did.
      if (leader.address !== this.#last?.address || this.line?.state === 'standing-by') this.close();
      this.#log(`following ${leader.address}, in term ${leader.term}`);
    }
    this.#last = leader;
    this.#wanted = leader;
    void this.#keepLine(leader);
  }

  close(): void {
    this.stopDialling();
    this.line?.close();
  }

  /** It may be only this replica that cannot reach PostgreSQL. So a leader that still answers is still followed. */
  stopDialling(): void {
    this.#wanted = undefined;
  }

  /** This replica is stopping. */
  retire(): void {
    this.#isLeaving = true;
    this.line?.retire();
  }

  async #keepLine(wanted: Leader): Promise<void> {
    const leader = parseEndpoint(wanted.address);
    await this.line?.closed.catch(() => {});
    for (let told = ''; leader && this.#wanted === wanted; await sleep(REDIAL_MS)) {
      this.line = new LeaderLine(leader, this.#parts);
      if (this.#isLeaving) this.line.retire();
      await this.line.closed.catch(({ message }: Error) => {
        if (message !== told && this.#wanted === wanted)
          this.#log(`cannot reach the leader at ${wanted.address}`, message);
        told = message;
      });
    }
  }
}
