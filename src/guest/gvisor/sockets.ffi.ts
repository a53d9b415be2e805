import type { Socket } from 'node:net';
import { tolerating } from '../../core/errors.ts';
import { CAPTURE } from '../../core/host-paths.ts';
import { libcCall, O_CLOEXEC } from '../../core/libc.ffi.ts';
import { bind, listen, setsockopt, socket } from '../../core/sockets.ffi.ts';
import type { Destination } from '../platform.ts';

const sendto = libcCall('sendto', 'long', 'int, void*, size_t, int, void*, int');
const getsockopt = libcCall('getsockopt', 'int', 'int, int, int, void*, void*');

const AF_INET = 2;
const SOCK = { STREAM: 1, DGRAM: 2, RAW: 3 };
const IPPROTO_RAW = 255;
const IPT_SO_SET_REPLACE = [0, 64] as const;
const SO_ORIGINAL_DST = [0, 80] as const;
const LOCALHOST = [127, 0, 0, 1];
const BACKLOG = 4096;

function addressOf(address: Iterable<number>, port: number): Buffer {
  return Buffer.of(AF_INET, 0, port >> 8, port, ...address, ...Buffer.alloc(8));
}

/** The raw one receives nothing. gVisor takes iptables rules through it. */
export function openCapture(): { tcp: number; dns: number; raw: number } {
  const bound = (type: number, port: number): number => {
    const fd = socket(AF_INET, type | O_CLOEXEC, 0);
    bind(fd, addressOf(LOCALHOST, port), 16);
    return fd;
  };
  const tcp = bound(SOCK.STREAM, CAPTURE.port);
  listen(tcp, BACKLOG);
  return { tcp, dns: bound(SOCK.DGRAM, 53), raw: socket(AF_INET, SOCK.RAW | O_CLOEXEC, IPPROTO_RAW) };
}

export function originalDestination(connection: Socket): Destination {
  const { fd } = (connection as unknown as { _handle: { fd: number } })._handle;
  const name = Buffer.alloc(16);
  // A connection that is older than a restore has none any more.
  const found = tolerating(['ENOTCONN', 'ENOENT', 'EINVAL'], () =>
    getsockopt(fd, ...SO_ORIGINAL_DST, name, Int32Array.of(name.length)),
  );
  return { address: found === undefined ? undefined : name.subarray(4, 8).join('.'), port: name.readUInt16BE(2) };
}

export function replaceTable(raw: number, table: Buffer): void {
  setsockopt(raw, ...IPT_SO_SET_REPLACE, table, table.length);
}

/** Takes a whole IPv4 packet. None can leave the sentry. */
export function sendPacket(raw: number, packet: Buffer): void {
  sendto(raw, packet, packet.length, 0, addressOf(packet.subarray(16, 20), 0), 16);
}
