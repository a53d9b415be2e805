import type { Duplex } from 'node:stream';
import { setTimeout as sleep } from 'node:timers/promises';
import { onLines } from './lines.ts';

interface Message {
  id?: number;
  error?: { desc: string };
  return?: unknown;
  event?: string;
  data?: { status?: string };
}

const MIGRATION_ENDS = ['completed', 'failed', 'cancelled'];

/** A client of QEMU's machine protocol. A line that is not JSON ends the monitor, and so the sandbox. */
export class Qmp {
  readonly #stream: Duplex;
  readonly #waiting = new Map<unknown, (message: Message) => void>();
  #nextId = 0;
  #onMigrated: ((status: string) => void) | undefined;

  constructor(stream: Duplex) {
    this.#stream = stream;
    onLines(stream, (line) => {
      const message: Message = JSON.parse(line);
      const status = message.data?.status ?? '';
      if (message.event === 'MIGRATION' && MIGRATION_ENDS.includes(status)) this.#onMigrated?.(status);
      this.#waiting.get(message.id)?.(message);
      this.#waiting.delete(message.id);
    });
  }

  /** With `x-ignore-shared` a migration carries only the state of the devices, and leaves the RAM to the caller. */
  async open(migration: 'x-ignore-shared' | 'mapped-ram'): Promise<void> {
    await this.run('qmp_capabilities');
    const capabilities = ['events', migration].map((capability) => ({ capability, state: true }));
    await this.run('migrate-set-capabilities', { capabilities });
  }

  async run(execute: string, parameters?: object): Promise<unknown> {
    const id = this.#nextId++;
    this.#stream.write(`${JSON.stringify({ execute, arguments: parameters, id })}\n`);
    const reply = await new Promise<Message>((resolve) => this.#waiting.set(id, resolve));
    if (reply.error) throw new Error(`QEMU refused "${execute}": ${reply.error.desc}`);
    return reply.return;
  }

  /** Says whether it completed. */
  async migrate(command: 'migrate' | 'migrate-incoming', path: string): Promise<boolean> {
    const ended = new Promise((resolve) => {
      this.#onMigrated = resolve;
    });
    await this.run(command, { uri: `file:${path}` });
    const completed = (await ended) === 'completed';
    // QEMU tells of the end a moment before it will take a `cont`.
    while (command === 'migrate' && (await this.#status()) === 'finish-migrate') await sleep(1);
    return completed;
  }

  async #status(): Promise<string> {
    return ((await this.run('query-status')) as { status: string }).status;
  }
}
