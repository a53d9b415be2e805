import { readFileSync } from 'node:fs';
import { CAPTURE } from '../../core/host-paths.ts';

/** An IPv4 connection, plain or mapped, that still expects to read: established, or in either FIN_WAIT. */
const WAITING = /^ *\d+: (?:0{16}F{4}0{4})?(\w{8}):(\w{4}) (?:0{16}F{4}0{4})?(\w{8}):(\w{4}) 0[145] /gm;

/**
 * A checkpoint holds a captured connection, but not the translation that joined it to the agent, so its program would
 * wait for ever. A SYN from its peer makes it send an ACK (RFC 5961), and with no peer there the kernel resets it.
 */
export function wakingPackets(): Buffer[] {
  const table = ['tcp', 'tcp6'].map((name) => readFileSync(`/proc/net/${name}`, 'latin1')).join('');
  return [...table.matchAll(WAITING)].flatMap((found) => {
    const [local, localPort, peer, peerPort] = found.slice(1).map((digits) => Buffer.from(digits, 'hex')) as [
      Buffer,
      Buffer,
      Buffer,
      Buffer,
    ];
    if (peer.reverse()[0] === 127 || localPort.readUInt16BE() === CAPTURE.port) return [];
    // The kernel fills in the first checksum, and checks no other on loopback.
    const ip = [0x45, 0, 0, 40, 0, 0, 0, 0, 64, 6, 0, 0, ...peer, ...local.reverse()];
    return Buffer.of(...ip, ...peerPort, ...localPort, ...Buffer.alloc(8), 0x50, 0x02, ...Buffer.alloc(6));
  });
}
