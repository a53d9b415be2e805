import { createSocket } from 'node:dgram';
import { Resolver } from 'node:dns/promises';
import { once } from 'node:events';
import fc from 'fast-check';
import { expect, onTestFinished, test } from 'vitest';
import { parseQuery, RCODE, reply } from './dns.ts';
import { StandIns } from './stand-ins.ts';

const HEADER = Buffer.of(1, 2, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0);
const queryOf = (labels) =>
  Buffer.concat([HEADER, ...labels.flatMap((label) => [Buffer.of(label.length), label]), Buffer.of(0, 0, 1, 0, 1)]);
const labels = fc.array(fc.uint8Array({ minLength: 1, maxLength: 63 }).map(Buffer.from), { maxLength: 3 });

test('a real resolver reads the replies', async () => {
  const socket = createSocket('udp4').on('message', (packet, from) => {
    const query = parseQuery(packet);
    const known = query.name === 'known.test';
    const address = known && query.wantsAddress ? '198.18.0.1' : undefined;
    socket.send(reply(query, known ? RCODE.ok : RCODE.noSuchName, address), from.port, from.address);
  });
  await once(socket.bind(0, '127.0.0.1'), 'listening');
  onTestFinished(() => socket.close());
  const resolver = new Resolver();
  resolver.setServers([`127.0.0.1:${socket.address().port}`]);
  expect(await resolver.resolve4('KNOWN.test')).toEqual(['198.18.0.1']);
  await expect(resolver.resolve6('known.test')).rejects.toMatchObject({ code: 'ENODATA' });
  await expect(resolver.resolve4('other.test')).rejects.toMatchObject({ code: 'ENOTFOUND' });
});

test('a dot inside a label never passes for the border of two', () => {
  fc.assert(
    fc.property(labels, (given) => {
      const { name } = parseQuery(queryOf(given));
      if (!name.includes('\\'))
        expect(name === '' ? [] : name.split('.').map(({ length }) => length)).toEqual(
          given.map(({ length }) => length),
        );
    }),
    { numRuns: 500 },
  );
  expect(parseQuery(queryOf([Buffer.from('a.b')])).name).toBe('a\\.b');
});

test('a query that is cut short is not read, and no bytes make the parser throw', () => {
  fc.assert(
    fc.property(labels, fc.nat(), fc.uint8Array({ maxLength: 300, size: 'max' }), (given, at, noise) => {
      const whole = queryOf(given);
      expect(parseQuery(whole.subarray(0, at % whole.length))).toBeUndefined();
      expect(parseQuery(Buffer.concat([HEADER, noise]))?.head.length ?? 0).toBeLessThanOrEqual(HEADER.length + 255 + 4);
    }),
  );
});

test('a name keeps its stand-in until all others have been used', () => {
  const standIns = new StandIns();
  const first = standIns.addressOf('first');
  const others = new Set(Array.from({ length: 65_023 }, (_, index) => standIns.addressOf(`n${index}`)));
  expect([others.size, others.has(first), standIns.addressOf('first')]).toEqual([65_023, false, first]);
  expect([standIns.addressOf('last'), standIns.nameOf(first)]).toEqual([first, 'last']);
  expect(standIns.addressOf('first')).not.toBe(first);
});
