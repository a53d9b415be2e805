import type { Socket as DatagramSocket } from 'node:dgram';
import { createRequire } from 'node:module';
import { createServer, type Socket } from 'node:net';
import { whenReadable } from './descriptors.ffi.ts';
import type { Destination, Traffic } from './platform.ts';
import { MAX_UNANSWERED, SOCKET_OPTIONS } from './relay.ts';

/** TPROXY leaves the destination as it was, so it is this end's own address. */
const ownEnd = (socket: Socket): Destination => ({ address: socket.localAddress, port: socket.localPort });

/** From a listening TCP socket and a bound UDP one. Most sandboxes never use the network, so nothing is set up until one does. */
export function captureFrom(
  { tcp, dns }: { tcp: number; dns: number },
  traffic: Traffic,
  destinationOf = ownEnd,
): void {
  whenReadable(tcp, () =>
    createServer({ ...SOCKET_OPTIONS, pauseOnConnect: true }, (socket) =>
      traffic.connected(socket, destinationOf(socket)),
    )
      .on('error', () => {})
      .listen({ fd: tcp }, MAX_UNANSWERED),
  );
  whenReadable(dns, () => {
    const socket: DatagramSocket = createRequire('/')('node:dgram').createSocket('udp4');
    socket.on('error', () => {});
    socket.on('message', async (packet, from) => {
      const reply = await traffic.asked(packet);
      if (reply) socket.send(reply, from.port, from.address);
    });
    socket.bind({ fd: dns });
  });
}
