import type { Duplex } from 'node:stream';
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
    return (await ended) === 'completed';
  }
}
