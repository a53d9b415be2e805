import type { AuditLog } from '../audit/audit-log.ts';
import type { GuestCall } from '../channel/guest-call.ts';
import type { CommandExit, ProcessSelector, Requests } from '../channel/protocol.ts';
import type { BytesKind } from '../core/frames.ts';
import { formatBytes } from '../core/units.ts';
import type { Strain, Worker } from '../worker/seam.ts';
import type { Guests, Visit } from './guests.ts';
import type { Sandbox } from './sandbox.ts';
import { eventOf } from './sandbox-events.ts';

export interface CommandEnd extends CommandExit {
  /** Says which limit the sandbox ran into, if the command failed and it did. */
  limit: string | undefined;
}

export interface FollowedCommand {
  pid: number;
  terminal: boolean;
  next(): Promise<{ kind: BytesKind; bytes: Buffer } | { kind: 'end'; end: CommandEnd }>;
}

/** Follows commands to their end, which it explains from the kernel's own counters and records. */
export class Commands {
  readonly #guests: Guests;
  readonly #worker: Worker;
  readonly #audit: AuditLog;

  constructor(guests: Guests, worker: Worker, audit: AuditLog) {
    this.#guests = guests;
    this.#worker = worker;
    this.#audit = audit;
  }

  start(visit: Visit, request: Requests['start']): Promise<FollowedCommand> {
    return this.#follow(visit, () => this.#guests.call(visit, 'start', request));
  }

  attach(visit: Visit, process: ProcessSelector): Promise<FollowedCommand> {
    return this.#follow(visit, () => this.#guests.call(visit, 'attach', { process }));
  }

  async #follow(
    { sandbox }: Visit,
    open: () => Promise<GuestCall<'start'> | GuestCall<'attach'>>,
  ): Promise<FollowedCommand> {
    const before = this.#worker.strain(sandbox.ref).catch(() => undefined);
    const call = await open();
    const { pid, terminal } = await call.opening();
    return {
      pid,
      terminal,
      next: async () => {
        const reply = await call.next();
        if (reply.kind === 'message') return call.violation('a command started twice');
        if (reply.kind !== 'done') return reply;
        const exit = reply.value;
        const limit =
          exit.code === 0 ? undefined : await this.#limitReached(sandbox, await before).catch(() => undefined);
        this.#recordEnd(sandbox, pid, { ...exit, limit });
        return { kind: 'end', end: { ...exit, limit } };
      },
    };
  }

  async #limitReached({ ref, record: { limits } }: Sandbox, before: Strain | undefined): Promise<string | undefined> {
    const [now, usage] = await Promise.all([this.#worker.strain(ref), this.#worker.usage(ref)]);
    if (before && now.memoryKills > before.memoryKills) {
      return usage.peakMemoryBytes > 0.95 * limits.memoryBytes
        ? `the sandbox's memory limit of ${formatBytes(limits.memoryBytes)} was reached`
        : 'the memory limit over all sandboxes of the host was reached';
    }
    if (before && now.refusedForks > before.refusedForks)
      return `the sandbox's limit of ${limits.processes} processes was reached`;
    return usage.diskFull ? `the sandbox's disk limit of ${formatBytes(limits.diskBytes)} was reached` : undefined;
  }

  #recordEnd({ record }: Sandbox, pid: number, { code, signal, timedOut, limit }: CommandEnd): void {
    const how = timedOut ? 'reached its timeout' : signal ? `was ended by signal ${signal}` : `exited with ${code}`;
    // Nothing waits on these, so they are written once the reply is on its way.
    setImmediate(() => {
      if (limit)
        this.#audit.note(eventOf(record, 'sandbox.limit', undefined, `While command ${pid} ran, ${limit}`, { pid }));
      this.#audit.note(
        eventOf(record, 'command.end', undefined, `Command ${pid} ${how}`, { pid, code, signal, timedOut }),
      );
    });
  }
}
