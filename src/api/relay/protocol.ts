import { isIP, type Socket } from 'node:net';
import type { TLSSocket } from 'node:tls';
import { z } from 'zod';
import { FrameDecoder, jsonFrame } from '../../core/frames.ts';
import { socketUnder } from '../listener.ts';

/*
 * What replicas say to each other, inside mutual TLS. Two versions meet during an upgrade, so a key that is not known
 * is passed over, and none may change its meaning.
 */

const address = z.string().refine((text) => isIP(text) !== 0);

/** A follower's first frame. With `client`, the rest is that client's bytes. Without, it is the follower's *watch*. */
export const greeting = z.object({
  relay: z.string().min(1).max(64),
  client: z.object({ remoteAddress: address, localAddress: address }).optional(),
});

/** On a watch, from a follower that is stopping. */
export const farewell = z.object({ leaving: z.literal(true) });

/** On a watch, at each change and each beat. Workers are taken while it recovers, and clients only while it serves. */
export const beat = z.object({
  state: z.enum(['standing-by', 'recovering', 'serving', 'leaving']).catch('standing-by'),
  workerPort: z.int().min(1).max(65_535),
});

export type LeaderState = z.output<typeof beat>['state'];

export const BEAT_MS = 500;
const HEADER_BYTES = 5;
const MAX_MESSAGE_BYTES = 4096;

export function send(socket: Socket, message: z.input<typeof greeting | typeof farewell | typeof beat>): void {
  socket.write(jsonFrame('message', message));
}

/** Reads one frame and not a byte more. Anything that is no greeting closes the socket. */
export function onGreeting(socket: Socket, then: (said: z.output<typeof greeting>) => void): void {
  let header: Buffer | null = null;
  const giveUp = (): void => void socket.destroy();
  const read = (): void => {
    header ??= socket.read(HEADER_BYTES);
    if (!header) return;
    try {
      const decoder = new FrameDecoder(MAX_MESSAGE_BYTES);
      const length = header.readUInt32BE(1);
      if (length > MAX_MESSAGE_BYTES || length === 0) return void giveUp();
      const body: Buffer | null = socket.read(length);
      if (!body) return;
      const [frame] = decoder.push(Buffer.concat([header, body]));
      const said = greeting.parse(frame?.kind === 'message' && frame.value);
      socket.off('readable', read).off('end', giveUp);
      then(said);
    } catch {
      giveUp();
    }
  };
  socket.on('readable', read).once('end', giveUp);
}

/** For a watch. It closes when the other side has ended it, or sends what is no frame. */
export function onMessages<T>(socket: Socket, schema: z.ZodType<T>, take: (message: T) => void): void {
  const decoder = new FrameDecoder(MAX_MESSAGE_BYTES);
  socket.once('end', () => socket.destroy());
  socket.on('data', (chunk: Buffer) => {
    try {
      for (const frame of decoder.push(chunk)) {
        const { data } = schema.safeParse(frame.kind === 'message' && frame.value);
        if (data) take(data);
      }
    } catch {
      socket.destroy();
    }
  });
}

/** TLS has no reset, and Node reads a bare close as a clean end. So a cut resets the connection underneath. */
export function passCuts(secure: TLSSocket): TLSSocket {
  const under = socketUnder(secure);
  const destroy = secure.destroy.bind(secure);
  secure.destroy = (error) => {
    if (error && !secure.destroyed && !secure.writableEnded && !under.destroyed) under.resetAndDestroy();
    return destroy(error);
  };
  secure.allowHalfOpen = true;
  return secure.on('error', () => {});
}
