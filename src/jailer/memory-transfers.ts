import { once } from 'node:events';
import * as fs from 'node:fs';
import { createServer, type Socket } from 'node:net';
import { pipeline } from 'node:stream/promises';
import { noteBulkBytes } from '../core/bulk-garbage.ts';
import { StockadeError } from '../core/errors.ts';
import { instancePaths } from '../core/host-paths.ts';
import { randomHex } from '../core/ids.ts';
import type { Logger } from '../core/logger.ts';
import { Turns } from '../core/turns.ts';
import { MiB } from '../core/units.ts';
import { bundleOfProgram, hasBundle, programOfBundle } from './guest-bundles.ts';
import { unusable } from './memory-fit.ts';
import type { JailerReplies, JailerRequest, Passport } from './requests.ts';
import { hasRunSince } from './seals.ts';
import type { Shelf } from './shelf.ts';

const CONNECT_WITHIN_MS = 10_000;
const STALL_MS = 300_000;
const MAX_OPEN = 32;

/**
 * Lets stored memory out to another machine, and in from one, over a socket that serves one connection. Root copies the
 * bytes unread, as it does when a guest is stored: only a confined runtime ever parses them.
 */
export class MemoryTransfers {
  readonly #instance: string;
  readonly #serverUid: number;
  readonly #shelf: Shelf;
  readonly #log: Logger;
  readonly #arrivals = new Turns<string>();
  #open = 0;

  constructor({ instance, serverUid }: { instance: string; serverUid: number }, shelf: Shelf, log: Logger) {
    this.#instance = instance;
    this.#serverUid = serverUid;
    this.#shelf = shelf;
    this.#log = log;
  }

  /** The socket gives the passport as a line of JSON, and then the files that it lists. */
  offer({ memory }: JailerRequest<'offerMemory'>): Promise<JailerReplies['offerMemory']> {
    const { shape, fingerprint, guestBundle, directory, disk } = this.#shelf.memories.find(memory);
    if (disk && !this.#shelf.seals.isWhole(disk, memory)) throw hasRunSince();
    const files = fs.readdirSync(directory).map((name) => ({ name, bytes: fs.statSync(`${directory}/${name}`).size }));
    const passport = { shape, fingerprint, program: programOfBundle(guestBundle), files };
    async function* content(): AsyncGenerator<Buffer> {
      yield Buffer.from(`${JSON.stringify(passport)}\n`);
      for (const { name } of files) {
        for await (const piece of fs.createReadStream(`${directory}/${name}`, { highWaterMark: MiB })) {
          noteBulkBytes(piece.length);
          yield piece;
        }
      }
    }
    return this.#serveOnce((socket) => pipeline(content, socket.resume()));
  }

  /** The socket takes the files, and answers with a line of JSON once the memory has its name, or cannot have it. */
  expect(request: JailerRequest<'expectMemory'>): Promise<JailerReplies['expectMemory']> {
    const { shape, program } = request.passport;
    const guestBundle = bundleOfProgram(program);
    if (!hasBundle(this.#shelf, { shape, guestBundle })) throw unusable('it was stored by another build of Stockade');
    return this.#serveOnce(async (socket) => {
      const outcome = await this.#arrivals
        .run(request.memory, () => this.#receive(socket, request, guestBundle))
        .then(
          () => ({}),
          (error: unknown) => ({ failure: StockadeError.from(error) }),
        );
      await once(socket.resume().end(`${JSON.stringify(outcome)}\n`), 'close');
    });
  }

  async #receive(
    socket: Socket,
    { memory, disk, passport: { shape, fingerprint, files } }: JailerRequest<'expectMemory'>,
    guestBundle: string,
  ): Promise<void> {
    const { memories, seals } = this.#shelf;
    const total = files.reduce((sum, { bytes }) => sum + bytes, 0);
    const fill = (directory: string): Promise<void> => divide(socket, directory, files);
    await memories.remove(memory);
    try {
      await this.#shelf.withRoom(total, () => memories.draft(memory, { shape, fingerprint, guestBundle, disk }, fill));
      if (disk) await seals.set(disk, memory);
      await memories.name(memory);
    } catch (error) {
      await memories.discard(memory);
      throw error;
    }
  }

  async #serveOnce(serve: (socket: Socket) => Promise<void>): Promise<{ transfer: string }> {
    if (this.#open >= MAX_OPEN) throw new StockadeError('exhausted', 'Too many memories are on the move');
    const transfer = randomHex(12);
    const path = instancePaths(this.#instance).transfer(transfer);
    const listener = createServer();
    listener.maxConnections = 1;
    await once(listener.listen(path), 'listening');
    fs.chmodSync(path, 0o600);
    fs.chownSync(path, this.#serverUid, 0);
    this.#open++;
    once(listener, 'connection', { signal: AbortSignal.timeout(CONNECT_WITHIN_MS) })
      .finally(() => listener.close())
      .then(([socket]: Socket[]) => socket as Socket)
      .then((socket) => {
        socket.on('error', () => {}).setTimeout(STALL_MS, () => socket.destroy());
        return serve(socket).finally(() => socket.destroy());
      })
      .catch((error) => this.#log('a memory was not moved', error))
      .finally(() => this.#open--);
    return { transfer };
  }
}

/** Reads just as many bytes as the files are to have. */
async function divide(socket: Socket, directory: string, files: Passport['files']): Promise<void> {
  const pieces = socket.iterator({ destroyOnReturn: false });
  let rest: Buffer = Buffer.alloc(0);
  async function* take(bytes: number): AsyncGenerator<Buffer> {
    for (let missing = bytes; missing > 0; ) {
      if (rest.length === 0) rest = (await pieces.next()).value;
      if (!rest) throw new StockadeError('unavailable', 'The memory was cut short on its way');
      const piece = rest.subarray(0, missing);
      rest = rest.subarray(piece.length);
      missing -= piece.length;
      noteBulkBytes(piece.length);
      yield piece;
    }
  }
  try {
    for (const { name, bytes } of files) {
      const options = { flags: 'wx', mode: 0o600, highWaterMark: 4 * MiB };
      await pipeline(take(bytes), fs.createWriteStream(`${directory}/${name}`, options));
    }
  } finally {
    await pieces.return?.();
  }
}
