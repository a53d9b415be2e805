import { CAPTURE } from '../../core/host-paths.ts';

const HEADER_BYTES = 96;
const ENTRY_BYTES = 112;
const TARGET_HEAD_BYTES = 32;
const HOOK = { PREROUTING: 0, INPUT: 1, OUTPUT: 3, POSTROUTING: 4 };
const TCP = 6;

interface Match {
  destination?: number[];
  mask?: number[];
  protocol?: number;
}

/** An `ipt_entry` with its target. */
function rule({ destination = [], mask = [], protocol = 0 }: Match, target: string, data: number[]): Buffer {
  const entry = Buffer.alloc(ENTRY_BYTES + TARGET_HEAD_BYTES + data.length);
  entry.set(destination, 4);
  entry.set(mask, 12);
  entry.writeUInt16LE(protocol, 80);
  entry.writeUInt16LE(ENTRY_BYTES, 88);
  entry.writeUInt16LE(entry.length, 90);
  entry.writeUInt16LE(entry.length - ENTRY_BYTES, ENTRY_BYTES);
  entry.write(target, ENTRY_BYTES + 2);
  entry.set(data, ENTRY_BYTES + TARGET_HEAD_BYTES);
  return entry;
}

const accept = (match: Match = {}): Buffer => rule(match, '', [0xfe, 0xff, 0xff, 0xff, 0, 0, 0, 0]);

function redirect(port: number): Buffer {
  const [oneRange, portsGiven, anyAddress] = [[1, 0, 0, 0], [2, 0, 0, 0], Buffer.alloc(8)];
  const ports = [port >> 8, port, port >> 8, port];
  return rule({ protocol: TCP }, 'REDIRECT', [...oneRange, ...portsGiven, ...anyAddress, ...ports, 0, 0, 0, 0]);
}

/** What legacy iptables would hand the kernel, as an `ipt_replace`, to lead all TCP that is not the sandbox's own to the agent. */
export function natTable(): Buffer {
  const leaving = [
    accept({ destination: [127, 0, 0, 0], mask: [255, 0, 0, 0] }),
    accept({ destination: CAPTURE.ownAddress.split('.').map(Number), mask: [255, 255, 255, 255] }),
    redirect(CAPTURE.port),
  ];
  const header = Buffer.alloc(HEADER_BYTES);
  const rules: Buffer[] = [];
  const size = (): number => rules.reduce((sum, { length }) => sum + length, 0);
  for (const hook of Object.values(HOOK)) {
    header.writeUInt32LE(header.readUInt32LE(32) | (1 << hook), 32);
    header.writeUInt32LE(size(), 44 + 4 * hook);
    if (hook === HOOK.OUTPUT) rules.push(...leaving);
    header.writeUInt32LE(size(), 64 + 4 * hook);
    rules.push(accept());
  }
  header.write('nat');
  header.writeUInt32LE(rules.length, 36);
  header.writeUInt32LE(size(), 40);
  return Buffer.concat([header, ...rules]);
}
