import type { Host } from '../core/hostname.ts';
import { bitsOf, HostIndex, isNumeric } from './host-index.ts';

/** `private` opens on the operator's word. `sealed`, where clouds hand out a machine's credentials, only by `via`. */
export type Space = 'public' | 'private' | 'sealed';

/** From IANA's registries of special addresses, and the clouds' manuals. The narrowest range counts. */
const RANGES: Record<Space, string> = {
  private: `0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 172.16.0.0/12 192.0.0.0/24 192.0.2.0/24 192.88.99.0/24
    192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 224.0.0.0/3
    ::/3 4000::/2 8000::/1 2001::/23 2001:db8::/32 2002::/16 3fff::/20`,
  sealed: '169.254.0.0/16 168.63.129.16 100.100.100.200 192.0.0.192 fe80::/10 fd00:ec2::/32 fd20:ce::254',
  // On a network with only IPv6, this is how all of IPv4 is reached. The address inside is judged too.
  public: '64:ff9b::/96',
};

const SPACES = new HostIndex<Space>();
for (const [space, ranges] of Object.entries(RANGES)) {
  for (const range of ranges.split(/\s+/)) SPACES.at(range, () => space as Space);
}

/** Where IPv6 addresses carry IPv4 ones, by first bit. Teredo's second is inverted. */
const CARRIERS = new HostIndex<(bits: string) => string[]>();
const last = (bits: string): string[] => [bits.slice(96)];
for (const range of ['::/96', '::ffff:0:0:0/96', '64:ff9b::/96', '64:ff9b:1::/48']) CARRIERS.at(range, () => last);
CARRIERS.at('2002::/16', () => (bits) => [bits.slice(16, 48)]);
CARRIERS.at('2001::/32', () => (bits) => [
  bits.slice(32, 64),
  bits.slice(96).replace(/./g, (bit) => (bit === '0' ? '1' : '0')),
]);

/** An address, and the IPv4 addresses that a packet for it may end up at. */
export function spellingsOf(address: Host): Host[] {
  const carried = address.includes(':') ? (CARRIERS.covering(address)[0]?.(bitsOf(address)) ?? []) : [];
  const dotted = (bits: string) => (bits.match(/.{8}/g) ?? []).map((byte) => Number.parseInt(byte, 2)).join('.');
  return [address, ...carried.map((bits) => dotted(bits) as Host)];
}

/** The space that holds all of a host or pattern. Names, and ranges that reach outside one, count as public. */
export function spaceOf(pattern: string): Space {
  if (!isNumeric(pattern)) return 'public';
  const spellings = pattern.includes('/') ? [pattern] : spellingsOf(pattern as Host);
  const spaces = spellings.map((spelling) => SPACES.covering(spelling)[0]);
  return spaces.includes('sealed') ? 'sealed' : spaces.includes('private') ? 'private' : 'public';
}
