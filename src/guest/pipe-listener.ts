import { Duplex } from 'node:stream';
import { Attention, Seeker } from '../channel/handshake.ts';
import { PIPE_BYTES } from '../core/host-paths.ts';
import { KiB } from '../core/units.ts';
import { Inlet, Outlet } from './ports.ffi.ts';

/** A pipe cannot be hung up, and Node does not always send this frame for a session that it gives up. */
const GOAWAY = Buffer.of(0, 0, 8, 7, ...Buffer.alloc(13));

/** `input` and `output` may be one descriptor. */
export interface AgentPipes {
  input: number;
  output: number;
  attention: number;
}

/** Gives `serve` a connection for each host that shakes hands. Like `neverFull`'s, its writes never wait. */
export function listenOnPipes(pipes: AgentPipes, serve: (connection: Duplex) => void): void {
  const outlet = new Outlet(pipes.output);
  const attention = new Attention();
  let seeker: Seeker | undefined;
  let current: Duplex | undefined;

  const begin = (): void => {
    const connection: Duplex = new Duplex({
      read() {},
      writev(chunks, done) {
        if (current === connection) outlet.write(chunks.map(({ chunk }) => chunk));
        done();
      },
      final: () => void connection.destroy(),
      destroy(error, done) {
        if (current === connection) outlet.write([GOAWAY]);
        done(error);
      },
    });
    seeker = undefined;
    current = connection;
    serve(connection);
  };

  const input: Inlet = new Inlet(pipes.input, PIPE_BYTES, (chunk) => {
    const bytes = seeker ? seeker.after(chunk) : chunk;
    if (seeker && bytes) begin();
    if (!bytes?.length || !current || current.destroyed) return;
    current.push(bytes);
    // HTTP/2 copies what it is given at once, unless it has stopped reading.
    if (current.readableLength > 0) input.renewBuffer();
  });

  new Inlet(pipes.attention, 4 * KiB, (chunk) => {
    const nonce = attention.latest(chunk);
    if (!nonce) return;
    const old = current;
    current = undefined;
    old?.destroy();
    seeker = new Seeker(nonce);
    outlet.discard();
    outlet.write([nonce]);
  });
}
