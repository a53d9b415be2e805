import { execFileSync } from 'node:child_process';
import { createSocket } from 'node:dgram';
import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { networkInterfaces } from 'node:os';
import { afterAll } from 'vitest';
import { parseQuery, RCODE, reply } from '../../src/guest/dns.ts';
import { useListener } from './upstream.ts';

/**
 * Addresses that the decider takes for public ones, and that mocks can listen on. They are routed to loopback in the
 * tests' own network namespace, which has no way out.
 */
export function useTestHosts() {
  if (Object.keys(networkInterfaces()).join() !== 'lo')
    throw new Error('Run this through "npm test", which isolates it');
  const route = (verb) => execFileSync('ip', ['route', verb, 'local', '100.128.7.0/24', 'dev', 'lo']);
  route('replace');
  afterAll(() => route('del'));
  return (number) => `100.128.7.${number}`;
}

/** A DNS server on loopback that answers from `zone`, and keeps the names that it was asked for. */
export async function useResolver(zone) {
  const asked = [];
  const socket = createSocket('udp4').on('message', (packet, from) => {
    const query = parseQuery(packet);
    asked.push(query.name);
    const address = zone[query.name];
    socket.send(
      reply(query, address ? RCODE.ok : RCODE.noSuchName, query.wantsAddress ? address : undefined),
      from.port,
      from.address,
    );
  });
  await once(socket.bind(0, '127.0.0.1'), 'listening');
  afterAll(() => socket.close());
  return { asked, address: `127.0.0.1:${socket.address().port}` };
}

/** A SOCKS5 proxy that wants a password and a name, and leads every connection to `target`. */
export async function useSocksProxy(target) {
  const seen = [];
  const server = createServer(async (socket) => {
    const next = async (...bytes) => {
      socket.write(Buffer.from(bytes));
      return (await once(socket, 'data'))[0];
    };
    await next();
    const login = await next(5, 2);
    const request = await next(1, 0);
    const userEnd = 2 + login[1];
    seen.push(
      `${login.subarray(2, userEnd)}:${login.subarray(userEnd + 1)} ${request.subarray(5, -2)}:${request.readUInt16BE(request.length - 2)}`,
    );
    socket.write(Buffer.of(5, 0, 0, 1, 0, 0, 0, 0, 0, 0));
    socket.pipe(connect(target).on('error', () => socket.destroy())).pipe(socket);
  });
  return Object.assign(await useListener(server), { seen });
}
