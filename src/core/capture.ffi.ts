import { closeSync, writeFileSync, writeSync } from 'node:fs';
import { tolerating } from './errors.ts';
import { CAPTURE } from './host-paths.ts';
import { libcCall, O_CLOEXEC, systemError } from './libc.ffi.ts';
import { AF, bind, listen, SOCK, setsockopt, socket } from './sockets.ffi.ts';

const recv = libcCall('recv', 'long', 'int, void*, size_t, int');

const IP_TRANSPARENT = [0, 19] as const;
const SO_REUSEADDR = [1, 2] as const;
const RTM = { NEWLINK: 16, NEWADDR: 20, NEWROUTE: 24 };
const NLM_F = { REQUEST_ACK: 5, CREATE: 0x400 };
const LOOPBACK = [1, 0, 0, 0];
const BACKLOG = 4096;

/** One request to the kernel's routing, of a fixed part and attributes of four bytes each. */
function route(fd: number, type: number, fixed: number[], attributes: Record<number, number[]> = {}): void {
  const tail = Object.entries(attributes).flatMap(([name, value]) => [8, 0, Number(name), 0, ...value]);
  const message = Buffer.from([...Buffer.alloc(16), ...fixed, ...tail]);
  message.writeUInt32LE(message.length, 0);
  message.writeUInt16LE(type, 4);
  message.writeUInt16LE(NLM_F.REQUEST_ACK | (type === RTM.NEWLINK ? 0 : NLM_F.CREATE), 6);
  writeSync(fd, message);
  const reply = Buffer.alloc(256);
  recv(fd, reply, reply.length, 0);
  if (reply.readInt32LE(16) !== 0) throw systemError('rtnetlink', -reply.readInt32LE(16));
}

function routeAllToLoopback(): void {
  const fd = socket(AF.NETLINK, SOCK.DGRAM | O_CLOEXEC, 0);
  const own = CAPTURE.ownAddress.split('.').map(Number);
  // A default route of type `local`, in the main table.
  const everything = (family: number): number[] => [family, 0, 0, 0, 254, 3, 254, 2, 0, 0, 0, 0];
  const [IFF_UP, IFA_LOCAL, RTA_OIF, RTA_PREFSRC] = [[1, 0, 0, 0], 2, 4, 7] as const;
  try {
    route(fd, RTM.NEWLINK, [0, 0, 0, 0, ...LOOPBACK, ...IFF_UP, ...IFF_UP]);
    // With no address but 127.0.0.1, libc takes the machine to have no IPv4.
    route(fd, RTM.NEWADDR, [AF.INET, 32, 0, 0, ...LOOPBACK], { [IFA_LOCAL]: own });
    route(fd, RTM.NEWROUTE, everything(AF.INET), { [RTA_OIF]: LOOPBACK, [RTA_PREFSRC]: own });
    // The host may have IPv6 turned off.
    tolerating(['ENOTSUP', 'EACCES'], () => route(fd, RTM.NEWROUTE, everything(AF.INET6), { [RTA_OIF]: LOOPBACK }));
  } finally {
    closeSync(fd);
  }
}

function bindTo(fd: number, family: number, port: number, address: number[] = []): void {
  const name = Buffer.alloc(28);
  name.writeUInt16LE(family, 0);
  name.writeUInt16BE(port, 2);
  name.set(address, 4);
  bind(fd, name, name.length);
}

/**
 * Makes the network namespace that this thread is in lead to the agent, and gives the agent's two sockets: for TCP and
 * for DNS. Each goes to `using` as it is opened. None of this guards anything: the namespace has no way out.
 */
export function openCapture(using: (fd: number) => number): number[] {
  writeFileSync('/proc/sys/net/ipv4/ip_unprivileged_port_start', '0');
  routeAllToLoopback();
  const both = tolerating(['EAFNOSUPPORT'], () => socket(AF.INET6, SOCK.STREAM | O_CLOEXEC, 0));
  const tcp = using(both ?? socket(AF.INET, SOCK.STREAM | O_CLOEXEC, 0));
  // A captured connection holds its destination's port, which a server in the guest must still be able to bind.
  for (const option of [IP_TRANSPARENT, SO_REUSEADDR]) setsockopt(tcp, ...option, Int32Array.of(1), 4);
  bindTo(tcp, both === undefined ? AF.INET : AF.INET6, CAPTURE.port);
  listen(tcp, BACKLOG);
  const dns = using(socket(AF.INET, SOCK.DGRAM | O_CLOEXEC, 0));
  bindTo(dns, AF.INET, 53, [127, 0, 0, 1]);
  return [tcp, dns];
}
