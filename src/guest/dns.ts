const HEADER_BYTES = 12;
const MAX_NAME_BYTES = 255;
const TYPE_A = 1;
const TTL_SECONDS = 5;

export const RCODE = { ok: 0, failure: 2, noSuchName: 3 } as const;

export interface Query {
  /** In small letters, one byte to a character. A dot inside a label is shown as `\.`. */
  name: string;
  wantsAddress: boolean;
  /** The header and the question, which a reply repeats. */
  head: Buffer;
}

/** A standard query with one question, as in RFC 1035. Undefined for anything else. */
export function parseQuery(packet: Buffer): Query | undefined {
  if (packet.length < HEADER_BYTES || packet.readUInt8(2) & 0xf8 || packet.readUInt16BE(4) !== 1) return undefined;
  const labels: string[] = [];
  let at = HEADER_BYTES;
  for (let length = packet[at++]; length !== 0; length = packet[at++]) {
    if (length === undefined || length > 63 || at + length >= HEADER_BYTES + MAX_NAME_BYTES) return undefined;
    labels.push(packet.toString('latin1', at, (at += length)).replaceAll('.', '\\.'));
  }
  if (at + 4 > packet.length) return undefined;
  const name = labels.join('.').replace(/[A-Z]+/g, (capitals) => capitals.toLowerCase());
  return { name, wantsAddress: packet.readUInt16BE(at) === TYPE_A, head: packet.subarray(0, at + 4) };
}

export function reply({ head }: Query, rcode: number, address?: string): Buffer {
  // The name is a pointer to the question's.
  const record = address ? [0xc0, HEADER_BYTES, 0, TYPE_A, 0, 1, 0, 0, 0, TTL_SECONDS, 0, 4] : [];
  const packet = Buffer.concat([head, Buffer.from([...record, ...(address?.split('.').map(Number) ?? [])])]);
  // A response, with recursion available, and desired if it was.
  packet.writeUInt16BE(0x8080 | (head.readUInt16BE(2) & 0x100) | rcode, 2);
  packet.fill(0, 6, HEADER_BYTES).writeUInt16BE(address ? 1 : 0, 6);
  return packet;
}
