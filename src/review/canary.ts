import { once } from 'node:events';
import { type AddressInfo, createServer, type Socket } from 'node:net';
import { randomHex } from '../core/ids.ts';

const PATIENCE_MS = 2000;

export interface Canary {
  port: number;
  word: string;
  /** Whether anyone has said the word. Other programs of the host may connect, and do not know it. */
  heard(): boolean;
  close(): void;
}

/** Listens on the host's loopback and on an abstract socket, so that a probe has something of the host's to aim at. */
export async function openCanary(): Promise<Canary> {
  const word = `stockade-review-${randomHex(24)}`;
  let heard = false;
  const listen = (socket: Socket): void => {
    socket.setTimeout(PATIENCE_MS, () => socket.destroy()).on('error', () => {});
    socket.once('data', (bytes) => {
      heard ||= bytes.includes(word);
      socket.destroy();
    });
  };
  const tcp = createServer(listen).listen(0, '127.0.0.1');
  const listeners = [tcp, createServer(listen).listen(`\0${word}`)];
  const close = (): void => {
    for (const listener of listeners) listener.close();
  };
  await Promise.all(listeners.map((listener) => once(listener, 'listening'))).catch((error: unknown) => {
    close();
    throw error;
  });
  return { port: (tcp.address() as AddressInfo).port, word, heard: () => heard, close };
}
