import type { Socket } from 'node:net';
import { forward } from '../core/splice.ts';
import type { Decision } from '../policy/decide.ts';
import { dial, proxyOf } from './dial.ts';
import { isHttp, type OpeningReader } from './opening.ts';
import type { Passage } from './passage.ts';
import { violation } from './refusal.ts';

/** A client that is silent for this long may be waiting for the server, which is then dialled. */
const DIAL_AFTER_MS = { onWebPorts: 500, elsewhere: 10 };
/** Text that could still become a request line gets this long to. */
const TEXT_WAIT_MS = 100;

/** Waits until either side has spoken. Gives the server's socket if it was dialled to find that out. */
export async function awaitFirstWord(
  passage: Passage,
  { via }: Decision,
  reader: OpeningReader,
): Promise<Socket | undefined> {
  const silenceMs = passage.isWeb ? DIAL_AFTER_MS.onWebPorts : DIAL_AFTER_MS.elsewhere;
  if (reader.silent) await reader.read({ silenceMs, textMs: TEXT_WAIT_MS });
  if (!reader.silent || passage.guest.destroyed) return undefined;
  // Most proxies refuse CONNECT to port 80, and what a slow client sends there needs none.
  if (passage.port === 80 && proxyOf(passage, via)) return void (await reader.read({ textMs: TEXT_WAIT_MS }));
  const upstream = await dial(passage, { via });
  if (upstream.readableLength === 0 && !upstream.destroyed) {
    const interrupt = (): void => reader.interrupt();
    upstream.once('readable', interrupt).once('close', interrupt);
    await reader.read({ textMs: TEXT_WAIT_MS });
    upstream.off('readable', interrupt).off('close', interrupt);
  }
  if (!greetsInHttp2(upstream)) return upstream;
  // Its client does not wait for that, and is only slow.
  upstream.destroy();
  return void (await reader.read({ textMs: TEXT_WAIT_MS }));
}

/** Whether what waits to be read begins with a frame of settings. */
function greetsInHttp2(socket: Socket): boolean {
  const bytes: Buffer | null = socket.readableLength >= 9 ? socket.read() : null;
  if (bytes) socket.unshift(bytes);
  return bytes?.[0] === 0 && bytes.toString('hex', 3, 9) === '040000000000';
}

/** Carries bytes unchanged. Those of the client are watched until it is plain that they name no other site. */
export async function tunnel(
  passage: Passage,
  { via }: Decision,
  reader: OpeningReader,
  dialled: Socket | undefined,
): Promise<void> {
  const { guest } = passage;
  const vet = (): void => {
    if (isHttp(reader.opening)) throw violation('it began as another protocol, and became HTTP');
    if (reader.done) passage.requireAgreement(reader.opening);
  };
  vet();
  const upstream = dialled ?? (await dial(passage, { via }));
  forward(upstream, guest);
  for (;;) {
    if (reader.opening.kind === 'partial-text') upstream.write(reader.take());
    if (reader.done) return forward(guest, upstream);
    await reader.read({ textMs: 0 });
    vet();
  }
}
