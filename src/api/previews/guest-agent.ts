import { Agent, type ClientRequest, type ClientRequestArgs } from 'node:http';
import type { Duplex } from 'node:stream';

/** Shorter than the five seconds after which Node's and uvicorn's servers hang up. */
const IDLE_MS = 4000;
const MAX_IDLE_PER_PORT = 32;

/** Node's agent pools by `host` and `port`, so the host says how to speak. */
export type Transport = 'plain' | 'tls';

async function secured(socket: Duplex): Promise<Duplex> {
  const { connect } = await import('node:tls');
  // The channel already says who is at the other end.
  return connect({ socket, rejectUnauthorized: false, ALPNProtocols: ['http/1.1'] });
}

/** Keeps one sandbox's connections alive between requests. They are streams of its channel, and not sockets. */
export class GuestAgent extends Agent {
  readonly #dial: (port: number) => Promise<Duplex>;
  readonly #wake = new WeakMap<Duplex, () => void>();

  constructor(dial: (port: number) => Promise<Duplex>) {
    super({ keepAlive: true, maxFreeSockets: MAX_IDLE_PER_PORT });
    this.#dial = dial;
  }

  override createConnection(
    { host, port }: ClientRequestArgs,
    done?: (error: Error | null, stream: Duplex) => void,
  ): undefined {
    this.#dial(Number(port))
      .then((stream) => (host === 'tls' ? secured(stream) : stream))
      .then(
        // Without this, Node would only end a connection that it is through with, and wait for the guest.
        (stream) => done?.(null, Object.assign(stream, { destroySoon: () => stream.destroy(), ref: () => {} })),
        (error: Error) => done?.(error, undefined as never),
      );
  }

  /** What a guest says when it has not been asked must not pass for the next caller's reply. */
  override keepSocketAlive(stream: Duplex): boolean {
    const drop = (): void => void stream.destroy();
    const timer = setTimeout(drop, IDLE_MS).unref();
    stream.on('data', drop).on('end', drop).resume();
    this.#wake.set(stream, () => {
      clearTimeout(timer);
      stream.off('data', drop).off('end', drop);
    });
    return true;
  }

  override reuseSocket(stream: Duplex, request: ClientRequest): void {
    this.#wake.get(stream)?.();
    super.reuseSocket(stream, request);
  }
}
