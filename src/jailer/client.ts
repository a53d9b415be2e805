import { once } from 'node:events';
import { connect } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { StockadeError } from '../core/errors.ts';
import { type RpcHandler, RpcPeer } from '../core/rpc.ts';
import { MiB } from '../core/units.ts';
import type { Intervention, JailerMethod, JailerReplies, JailerRequest } from './requests.ts';

/** The longest reply lists each stored file, in some 70 bytes. */
const MAX_REPLY_BYTES = 128 * MiB;
/** A jailer that dies is started again within moments. */
const CONNECT_TIMEOUT_MS = 15_000;
const MAX_ATTEMPTS = 3;

/** The server's end of the jailer's socket. It stays connected, since that is how the jailer knows it has a server. */
export class JailerClient {
  readonly #path: string;
  readonly #handler: RpcHandler;
  #peer: Promise<RpcPeer> | undefined;
  #closed = false;

  constructor(socketPath: string, onIntervention: (intervention: Intervention) => void) {
    this.#path = socketPath;
    this.#handler = async (_, argument) => onIntervention(argument as Intervention);
  }

  async call<M extends JailerMethod>(method: M, request: JailerRequest<M>): Promise<JailerReplies[M]> {
    for (let attempt = 1; ; attempt++) {
      const peer = await this.#connection();
      try {
        return (await peer.call(method, request)) as JailerReplies[M];
      } catch (error) {
        // The jailer died with the request in hand. Its successor sweeps up what was half made, so asking again is safe.
        if (attempt === MAX_ATTEMPTS || StockadeError.from(error).code !== 'unavailable') throw error;
        await peer.closed;
      }
    }
  }

  async close(): Promise<void> {
    this.#closed = true;
    (await this.#peer?.catch(() => undefined))?.close();
  }

  #connection(): Promise<RpcPeer> {
    if (this.#peer) return this.#peer;
    const peer = this.#dial();
    const again = (): void => {
      this.#peer = undefined;
      if (!this.#closed) this.#connection();
    };
    peer.then(({ closed }) => closed.then(again), again);
    this.#peer = peer;
    return peer;
  }

  async #dial(): Promise<RpcPeer> {
    for (const giveUpAt = Date.now() + CONNECT_TIMEOUT_MS; Date.now() < giveUpAt && !this.#closed; await sleep(25)) {
      const socket = connect(this.#path);
      const connected = await once(socket, 'connect').catch(() => undefined);
      if (connected)
        return new RpcPeer(socket, { name: 'the jailer', maxMessageBytes: MAX_REPLY_BYTES, handler: this.#handler });
    }
    throw new StockadeError('unavailable', 'The jailer is not running', { hint: 'Restart the server.' });
  }
}
