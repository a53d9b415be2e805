import { randomBytes } from 'node:crypto';
import { writeFileSync } from 'node:fs';
import { describe, expect, test } from 'vitest';
import { MiB } from '../../../src/core/units.ts';
import { scratchDirectory } from '../../support/scratch.ts';
import { shell, tarWith } from '../../support/trees.ts';
import { useWorkshop } from '../../support/workshop.ts';

const shop = useWorkshop();
const SCRATCH = { layers: [] };

const BUSYBOX = `mkdir bin; cp /bin/busybox bin/
  for name in $(bin/busybox --list | grep -vx busybox); do ln -s busybox bin/$name; done`;

const imageOf = (under, script) => shop.unpack(under, shell(scratchDirectory(), `${script}\ntar -c .`));

test("busybox alone serves E2B's commands, with and without root", async () => {
  const bench = await shop.open(await imageOf(SCRATCH, BUSYBOX));
  expect(await bench.sh('id -u')).toBe('0\n');
  expect(await bench.ask('prepareImage')).toEqual({
    unchanged: false,
    shell: '/bin/sh',
    lacks: [expect.stringContaining('no bash')],
  });
  const image = await bench.commit();
  for (const name of ['default', 'strict']) {
    const policy = shop.services.config.current.policies.find((policy) => policy.name === name);
    const sandbox = await shop.open(image, { policy });
    expect(await sandbox.sh('whoami; touch ~/a /tmp/b; pwd', 'user')).toBe('user\n/home/user\n');
  }
});

test('a musl program runs with its loader and no shell, and without the loader says so', async () => {
  const compile = `echo 'int puts(char*); int main() { puts("musl"); }' | musl-gcc -w -xc - -o app`;
  const bare = await imageOf(SCRATCH, compile);
  await expect((await shop.open(bare)).run('user', '/app')).rejects.toThrow(/loader \/lib\/ld-musl.*Add musl/);
  const bench = await shop.open(await imageOf(bare, 'mkdir lib; cp -L /lib/ld-musl-* lib/'));
  expect(await bench.run('4321:4321', '/app')).toBe('musl\n');
  await expect(bench.sh('/app')).rejects.toThrow('The image has no shell');
});

describe.each(['gzip', 'zstd', 'xz', 'bzip2'])('an archive made by %s', (program) => {
  function compressed(bytes, flags = '') {
    const directory = scratchDirectory();
    writeFileSync(`${directory}/in`, bytes);
    return shell(directory, `${program} ${flags} < in`);
  }
  const text = randomBytes(MiB).toString('hex');

  test('is unpacked as a layer and by ADD, in one stream or several', async () => {
    const tar = await tarWith({ name: 'file', text });
    const split = Buffer.concat([compressed(tar.subarray(0, 70_000)), compressed(tar.subarray(70_000))]);
    const bench = await shop.open(await shop.unpack(await imageOf(SCRATCH, BUSYBOX), split));
    const request = { sources: ['t'], destination: '/added', unpack: true };
    await bench.feed('copyArchive', request, await tarWith({ name: 't', text: compressed(tar) }));
    expect(await bench.sh('cmp /file /added/file && cat /file')).toBe(text);
  });

  test('is refused if it is cut, has a bit changed, or is a bomb', async () => {
    const bench = await shop.open(SCRATCH);
    const apply = (bytes) => bench.feed('applyArchive', { root: '/', format: 'oci', maxBytes: 4 * MiB }, bytes);
    const whole = compressed(await tarWith({ name: 'file', text }));
    const changed = Buffer.from(whole);
    changed[whole.length >> 1] ^= 1;
    for (const bytes of [whole.subarray(0, -2), whole.subarray(0, 5000), changed]) {
      await expect(apply(bytes)).rejects.toMatchObject({ code: 'invalid_argument' });
    }
    const bomb = compressed(await tarWith({ name: 'zeros', text: Buffer.alloc(32 * MiB) }), '-1');
    await expect(apply(bomb)).rejects.toMatchObject({ code: 'too_large' });
    expect(await apply(whole)).toMatchObject({ entries: 1 });
  });
});

test('a zstd stream that asks for a huge window is refused', async () => {
  const archive = shell(scratchDirectory(), 'tar -c . | zstd --long=30');
  await expect(shop.unpack(SCRATCH, archive)).rejects.toThrow('too much memory');
});
