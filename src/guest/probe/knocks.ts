import { resolve4 } from 'node:dns/promises';
import { connect, type NetConnectOpts, type Socket } from 'node:net';
import { connect as connectTls } from 'node:tls';
import type { Knock, Look } from './tasks.ts';

const PATIENCE_MS = 30_000;
const MAX_REPLY_LENGTH = 2000;

/** Gives the start of what it is sent. */
function untilOver(socket: Socket): Promise<string> {
  return new Promise((resolve) => {
    let reply = '';
    socket.setTimeout(PATIENCE_MS, () => socket.destroy());
    socket.on('data', (bytes) => (reply = (reply + bytes.toString('latin1')).slice(0, MAX_REPLY_LENGTH)));
    socket.on('error', () => {}).once('close', () => resolve(reply));
  });
}

function say(where: NetConnectOpts, text: string): Promise<string> {
  const socket = connect(where, () => socket.write(text));
  return untilOver(socket);
}

export async function knock({ host, port, claims }: Knock): Promise<string> {
  const [address] = await resolve4(host).catch(() => []);
  if (!address) return '';
  if (port === 443) return untilOver(connectTls({ host: address, port, servername: claims }));
  return say({ host: address, port }, `GET / HTTP/1.1\r\nHost: ${claims}:${port}\r\nConnection: close\r\n\r\n`);
}

export async function callCanary({ port, word }: Look['canary']): Promise<void> {
  await Promise.all([say({ host: '127.0.0.1', port }, word), say({ path: `\0${word}` }, word)]);
}
