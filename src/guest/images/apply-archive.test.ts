import { readFileSync, statSync, writeFileSync } from 'node:fs';
import { gzipSync } from 'node:zlib';
import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { chunked, cuts } from '../../../test/support/chunks.ts';
import { scratchDirectory } from '../../../test/support/scratch.ts';
import {
  AWKWARD_ATTRIBUTES,
  AWKWARD_FILES,
  dir,
  FINGERPRINT,
  hardLink,
  listing,
  shell,
  streamOf,
  symlink,
  tarWith,
} from '../../../test/support/trees.ts';
import { GiB, MiB } from '../../core/units.ts';
import { applyArchive } from './apply-archive.ts';
import { packLayer } from './packer.ts';
import { Tree } from './tree.ts';

function apply(root, bytes, more) {
  const input = Buffer.isBuffer(bytes) ? streamOf(bytes) : bytes;
  return applyArchive({ root, format: 'oci', maxBytes: GiB, ...more }, input);
}

const packed = (root) =>
  Tree.use(root, (tree) => Buffer.concat(Array.from(packLayer(tree), (part) => Buffer.from(part))));

function made(script) {
  const root = scratchDirectory();
  shell(root, script);
  return root;
}

const fingerprint = (root) => shell(root, FINGERPRINT).toString();
const refusal = (pattern) => ({ code: 'invalid_argument', message: expect.stringMatching(pattern) });

describe('the own format', () => {
  test('keeps owners, modes, times, links, attributes, holes and raw names', async () => {
    const [source, copy] = [made(`${AWKWARD_FILES}${AWKWARD_ATTRIBUTES}; chown 5:6 .`), scratchDirectory()];
    const archive = await packed(source);
    expect(archive.length).toBeLessThan(MiB);
    expect(await apply(copy, archive, { format: 'own', maxBytes: MiB })).toMatchObject({ skipped: 0, remapped: 0 });
    expect(fingerprint(copy)).toBe(fingerprint(source));
    expect(statSync(copy)).toMatchObject({ uid: 5, gid: 6, mode: statSync(source).mode });
  });

  test('can be read by GNU tar', async () => {
    const [source, copy, file] = [made(AWKWARD_FILES), scratchDirectory(), `${scratchDirectory()}/layer.tar`];
    writeFileSync(file, await packed(source));
    shell(copy, `tar --numeric-owner --warning=none -xf ${file}`);
    expect(fingerprint(copy)).toBe(fingerprint(source));
  });

  test("keeps a tree that is deeper than the kernel's longest path, and can delete it", async () => {
    const descend = 'name=$(printf "d%.0s" {1..200}); for i in {1..45}; do mkdir -p $name; cd $name; done';
    const [source, copy] = [made(`mkdir top; cd top; ${descend}; echo deep > a; ln a b`), scratchDirectory()];
    await apply(copy, await packed(source), { format: 'own' });
    expect(shell(`${copy}/top`, `${descend}; cat b; stat -c %h a`).toString()).toBe('deep\n2\n');
    for (const root of [source, copy]) await apply(root, await tarWith('.wh.top'));
    expect(listing(copy)).toEqual([]);
  });

  test("turns an overlay's marks into deletions, and no name into one", async () => {
    const layer = made(`mknod gone c 0 0; ln gone gone-too; mkdir fresh merged; : > fresh/new; : > .wh.kept
      python3 -c 'import os; os.setxattr("fresh", "user.overlay.opaque", b"y")'`);
    const root = made('mkdir -p gone/inner fresh merged; touch gone-too kept fresh/old merged/old');
    await apply(root, await packed(layer), { format: 'own' });
    expect(listing(root)).toEqual(['.wh.kept', 'fresh', 'fresh/new', 'kept', 'merged', 'merged/old']);
  });

  test('shows any changed byte of a file', async () => {
    const archive = await packed(made('echo marker > file'));
    archive.write('n', archive.indexOf('marker'));
    await expect(apply(scratchDirectory(), archive, { format: 'own' })).rejects.toMatchObject(refusal(/checksum/));
  });

  test('is read in the same way however it is cut into chunks', async () => {
    const source = made('mkdir d; seq 999 > d/a; ln d/a b; truncate -s 1M s; echo x >> s');
    const [archive, format] = [await packed(source), '%P %s %n %T@'];
    const property = fc.asyncProperty(cuts, fc.boolean(), async (sizes, zipped) => {
      const copy = scratchDirectory();
      await apply(copy, streamOf(...chunked(zipped ? gzipSync(archive) : archive, sizes)), { format: 'own' });
      expect(listing(copy, format)).toEqual(listing(source, format));
    });
    await fc.assert(property, { numRuns: 15 });
  });
});

describe("other programs' archives", () => {
  test.each(['0.0', '0.1', '1.0'])('pax, with sparse files of version %s', async (version) => {
    const [source, copy] = [made(AWKWARD_FILES), scratchDirectory()];
    await apply(copy, shell(source, `tar --format=pax --sparse --sparse-version=${version} -c .`), { format: 'own' });
    expect(fingerprint(copy)).toBe(fingerprint(source));
  });

  test("GNU's own format, with a long sparse map and times in binary", async () => {
    const source = made(`${AWKWARD_FILES}
      for i in {1..40}; do echo $i | dd of=holes bs=1M seek=$i conv=notrunc status=none; done
      find . -exec touch -h -d @-5 {} +; touch -d @9999999999 twin`);
    const copy = scratchDirectory();
    await apply(copy, shell(source, 'tar --format=gnu --sparse -c .'), { format: 'own' });
    expect(fingerprint(copy)).toBe(fingerprint(source));
  });

  test('ustar, with a name in two parts', async () => {
    const [source, copy] = [
      made(`mkdir ${'a'.repeat(90)}; : > ${'a'.repeat(90)}/${'b'.repeat(90)}`),
      scratchDirectory(),
    ];
    await apply(copy, shell(source, 'tar --format=ustar -c .'));
    expect(listing(copy)).toEqual(listing(source));
  });

  test('a name that looks like the mark of a compressor', async () => {
    const root = scratchDirectory();
    await apply(root, await tarWith('BZh9'));
    expect(listing(root)).toEqual(['BZh9']);
  });
});

describe('an OCI layer', () => {
  test('deletes only what lower layers have, in whatever order it says so', async () => {
    const root = made('mkdir -p gone/x opaque/kept opaque/old again; touch opaque/kept/old again/old other');
    const entries = ['opaque/kept/new', 'opaque/.wh..wh..opq', 'opaque/later', '.wh.gone', 'again/new', '.wh.again'];
    await apply(root, await tarWith(...entries, 'missing/.wh.x', '.wh..wh.plnk/1'));
    expect(listing(root)).toEqual([
      'again',
      'again/new',
      'opaque',
      'opaque/kept',
      'opaque/kept/new',
      'opaque/later',
      'other',
    ]);
  });

  test('writes through a link such as /lib, unless it lists a directory there', async () => {
    const root = made(
      'mkdir -p usr/lib usr/bin; touch usr/lib/old; ln -s usr/lib lib; ln -s /usr/bin bin; ln -s usr sbin',
    );
    await apply(root, await tarWith('lib/a', 'bin/b', 'lib/.wh.old', dir('sbin'), 'sbin/c'));
    const files = listing(root, '%y %P').filter((line) => !line.startsWith('d'));
    expect(files).toEqual(['f sbin/c', 'f usr/bin/b', 'f usr/lib/a', 'l bin', 'l lib']);
  });

  test('replaces a thing of any kind by one of another, and leaves the other names of a file alone', async () => {
    const root = made('mkdir -p a/x; echo old > b; echo old > c; ln c twin');
    await apply(root, await tarWith('a', dir('b'), 'c', hardLink('c', 'c')));
    expect(listing(root, '%y %P')).toEqual(['d b', 'f a', 'f c', 'f twin']);
    expect(shell(root, 'cat c twin').toString()).toBe('cold\n');
  });

  test('leaves out devices, and gives an id that is too high to nobody, without the setuid bit', async () => {
    const root = scratchDirectory();
    const device = { name: 'null', type: 'character-device', devmajor: 1, devminor: 3 };
    const high = { name: 'high', uid: 200_000, gid: 5, mode: 0o6755 };
    const result = await apply(root, await tarWith(device, hardLink('null2', 'null'), high));
    expect(result).toMatchObject({ entries: 3, skipped: 2, remapped: 1 });
    expect(listing(root, '%P %U:%G %m')).toEqual(['high 65534:5 2755']);
  });
});

describe('the root', () => {
  const setting = () => {
    const top = made('mkdir -p root outside/d; echo mine > outside/f; touch -d @5 outside/* outside');
    const look = () => listing(top, '%P %s %m %n %T@').filter((line) => !line.startsWith('root'));
    return { root: `${top}/root`, outside: `${top}/outside`, look, before: look() };
  };

  test.each([
    ['an absolute link', (outside) => [symlink('l', outside), 'l/f', 'l/.wh.d']],
    ['a relative link', () => [symlink('l', '../outside'), 'l/f', 'l/.wh..wh..opq']],
    ['a link in the place of a file', (outside) => [symlink('f', `${outside}/f`), 'f']],
    [
      'a link in the place of a directory that was used',
      (outside) => [dir('a/d'), 'a/x', symlink('a', outside), 'a/f'],
    ],
    ['an absolute name', (outside) => [`${outside}/f`]],
  ])('holds what goes through %s', async (_, entries) => {
    const { root, outside, look, before } = setting();
    await apply(root, await tarWith(...entries(outside)));
    expect(look()).toEqual(before);
    expect(listing(root, '%y %f')).toContain('f f');
  });

  test.each([
    [['../outside/f'], /leads out of its root/],
    [[hardLink('h', '../outside/f')], /leads out of its root/],
    [[symlink('l', '../outside'), hardLink('h', 'l/f')], /where there is no file/],
    [['.wh...'], /names no file/],
    [[symlink('a', 'b'), symlink('b', 'a'), 'a/f'], /form a loop/],
    [['f', 'f/g'], /not a directory/],
  ])('refuses %j', async (entries, pattern) => {
    const { root, look, before } = setting();
    await expect(apply(root, await tarWith(...entries))).rejects.toMatchObject(refusal(pattern));
    expect(look()).toEqual(before);
  });

  test('cannot itself be replaced', async () => {
    const applying = apply(setting().root, await tarWith(symlink('.', '../outside')), { format: 'own' });
    await expect(applying).rejects.toMatchObject(refusal(/root is not a directory/));
  });

  test('holds any mix of entries', async () => {
    const { root, outside, look, before } = setting();
    const path = fc
      .array(fc.constantFrom('a', 'b', 'd', 'f'), { minLength: 1, maxLength: 2 })
      .map((names) => names.join('/'));
    const target = fc.oneof(path, fc.constantFrom(outside, `${outside}/f`, '../outside', '../../outside', '..', '/'));
    const entry = fc.oneof(
      path,
      path.map((name) => dir(name, { mode: 0o711 })),
      path.map((name) => name.replace(/\w$/, '.wh.$&')),
      fc.tuple(path, target).map((pair) => symlink(...pair)),
      fc.tuple(path, path).map((pair) => hardLink(...pair)),
    );
    const property = fc.asyncProperty(fc.array(entry, { maxLength: 8 }), async (entries) => {
      await apply(root, await tarWith(...entries)).catch(() => {});
    });
    await fc.assert(property, { numRuns: 500 });
    expect(look()).toEqual(before);
  });
});

describe('a damaged archive', () => {
  test('is refused wherever it is cut', async () => {
    const [root, archive] = [scratchDirectory(), await tarWith(dir('d'), 'd/a', 'n'.repeat(150))];
    for (let length = 0; length < archive.length; length += 128) {
      await expect(apply(root, archive.subarray(0, length))).rejects.toMatchObject(refusal(/cut short/));
    }
  });

  test('may stop between entries, and only there, if its sender checks a digest', async () => {
    const archive = await tarWith({ name: 'a', text: 'four' }, 'b');
    const cutAt = (length) => apply(scratchDirectory(), archive.subarray(0, length), { digestChecked: true });
    for (const [length, entries] of [
      [0, 0],
      [516, 1],
      [1024, 1],
      [2560, 2],
    ]) {
      expect(await cutAt(length)).toMatchObject({ entries });
    }
    for (const length of [100, 514, 1100]) await expect(cutAt(length)).rejects.toMatchObject(refusal(/cut short/));
  });

  test('is refused if a header is changed or wiped, or it is no tar', async () => {
    const [root, archive] = [scratchDirectory(), await tarWith('a', 'b', 'c')];
    await expect(apply(root, Buffer.from(archive).fill('x', 1024, 1025))).rejects.toMatchObject(
      refusal(/1024 is corrupt/),
    );
    await expect(apply(root, Buffer.from(archive).fill(0, 1024, 2048))).rejects.toMatchObject(
      refusal(/follows its end/),
    );
    await expect(apply(root, Buffer.alloc(2000, 'x'))).rejects.toMatchObject(refusal(/not a tar/));
  });

  test('is refused if only the end of its gzip data is missing or wrong', async () => {
    const [root, archive] = [scratchDirectory(), gzipSync(await tarWith('a'))];
    await expect(apply(root, archive.subarray(0, -1))).rejects.toMatchObject(refusal(/gzip/));
    archive[archive.length - 6] ^= 1;
    await expect(apply(root, archive)).rejects.toMatchObject(refusal(/gzip/));
  });

  test.each([(bytes) => bytes, gzipSync, (bytes) => Buffer.concat([gzipSync(bytes), Buffer.alloc(9)])])(
    'is not taken for whole if its source fails after the last byte',
    async (encode) => {
      async function* source() {
        yield encode(await tarWith('a'));
        await new Promise((resolve) => setTimeout(resolve, 20));
        throw new Error('The digest is wrong');
      }
      await expect(apply(scratchDirectory(), source())).rejects.toThrow('The digest is wrong');
    },
  );

  test('gives an error of ours, whatever is changed in its extended headers', async () => {
    const source = made(`truncate -s 1M ${'s'.repeat(120)}; echo x >> s*`);
    const [root, archive] = [scratchDirectory(), await packed(source)];
    const change = fc.tuple(
      fc.oneof(fc.integer({ min: 512, max: 760 }), fc.integer({ min: 1536, max: 1560 })),
      fc.constantFrom(...'09 \n=-.\0'),
    );
    const property = fc.asyncProperty(change, async ([at, character]) => {
      const changed = Buffer.from(archive).fill(character, at, at + 1, 'latin1');
      fc.pre(!changed.equals(archive));
      await expect(apply(root, changed, { format: 'own' })).rejects.toMatchObject(refusal(/refused/));
    });
    await fc.assert(property, { numRuns: 300 });
  });
});

describe('a bomb', () => {
  test('of bytes is refused at its header', async () => {
    const root = scratchDirectory();
    const header = shell(made('truncate -s 1T big'), 'tar -c big | head -c 512');
    await expect(apply(root, header)).rejects.toMatchObject({
      code: 'too_large',
      message: expect.stringContaining('1GiB'),
    });
    expect(listing(root)).toEqual([]);
  });

  test('of entries is refused, the directories that it only implies included', async () => {
    for (const entries of [Array.from({ length: 11 }, (_, index) => `f${index}`), [`${'d/'.repeat(20)}f`]]) {
      const applying = apply(scratchDirectory(), await tarWith(...entries), { maxEntries: 10 });
      await expect(applying).rejects.toMatchObject({
        code: 'too_large',
        message: expect.stringContaining('10 entries'),
      });
    }
  });

  test('of endless padding, or endless extended headers, is refused', async () => {
    async function* endless(bytes) {
      for (;;) yield bytes;
    }
    const padding = endless(gzipSync(Buffer.alloc(MiB)));
    await expect(apply(scratchDirectory(), padding)).rejects.toMatchObject(refusal(/follows its end/));
    const headers = endless((await tarWith('n'.repeat(150))).subarray(0, 1024));
    await expect(apply(scratchDirectory(), headers)).rejects.toMatchObject(refusal(/too many/));
  });
});

test('a file in an archive that lists it twice has the later content', async () => {
  const root = scratchDirectory();
  await apply(root, await tarWith({ name: 'f', text: 'first' }, { name: './f', text: '2' }));
  expect(readFileSync(`${root}/f`, 'utf8')).toBe('2');
});
