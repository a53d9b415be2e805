import { readFileSync } from 'node:fs';
import { gzipSync } from 'node:zlib';
import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { scratchDirectory } from '../../../test/support/scratch.ts';
import { dir, hardLink, listing, shell, streamOf, symlink, tarWith } from '../../../test/support/trees.ts';
import { MiB } from '../../core/units.ts';
import { Accounts } from '../accounts.ts';
import { Copy } from './copy-archive.ts';
import { parseModeChange } from './mode-change.ts';
import { packPaths } from './pack-paths.ts';
import { SourcePattern } from './source-pattern.ts';
import { Tree } from './tree.ts';

const CONTEXT = [
  'a.txt',
  'b.txt',
  '.hidden',
  dir('src'),
  'src/a.txt',
  'src/lib/c.js',
  symlink('src/link', 'lib'),
  '[id].js',
];

async function copy(request, { entries = CONTEXT, bytes, before = '' } = {}) {
  const root = scratchDirectory();
  shell(root, before);
  const input = streamOf(bytes ?? (await tarWith(...entries)));
  await Tree.use(root, (tree) => new Copy(tree, new Accounts(), { maxBytes: 8 * MiB, ...request }).run(input));
  return root;
}

const files = (root) => listing(root, '%y %P').flatMap((line) => (line.startsWith('d') ? [] : line.slice(2)));

describe('COPY', () => {
  test.each([
    [['a.txt'], '/x/y', {}, ['x/y']],
    [['./a.txt'], '/x/y/', {}, ['x/y/a.txt']],
    [['a.txt', '/src/lib/c.js'], '/x', {}, ['x/a.txt', 'x/c.js']],
    [['src/'], '/x', {}, ['x/a.txt', 'x/lib/c.js', 'x/link']],
    [['*.txt', '.h?dde[m-o]', 'absent*'], '/', {}, ['.hidden', 'a.txt', 'b.txt']],
    [['src/l*'], '/x/', {}, ['x/c.js', 'x/link']],
    [['[id].js'], '/x/', {}, ['x/[id].js']],
    [['src', 'src/lib/c.js'], '/x/', {}, ['x/a.txt', 'x/c.js', 'x/lib/c.js', 'x/link']],
    [['.'], '/x', { exclude: ['**/*.txt', '!b.txt', 'src/l*', '.*'] }, ['x/[id].js', 'x/b.txt']],
    [['**/*.txt'], '/x', { parents: true }, ['x/a.txt', 'x/b.txt', 'x/src/a.txt']],
    [['src/./lib/*.js'], '/x', { parents: true }, ['x/lib/c.js']],
    [['src/**/*.{js,txt}'], '/x', { dialect: 'e2b' }, ['x/a.txt', 'x/lib/c.js', 'x/link']],
    [['src/link'], '/x/y', { dialect: 'e2b' }, ['x/y']],
  ])('%j to %s with %j', async (sources, destination, more, expected) => {
    expect(files(await copy({ sources, destination, ...more }))).toEqual(expected);
  });

  test.each([
    [{ sources: ['a.txt', 'absent'] }, /"absent" matches no file/],
    [{ sources: ['absent*'] }, /"absent\*" matches no file/],
    [{ sources: ['*.txt'], destination: '/new' }, /Several files would go to \/new. End it with a slash/],
    [{ sources: ['src'], destination: '/file' }, /"\/file" is in the way/],
    [{ sources: ['a.txt'], destination: '/taken' }, /is a directory, and a file cannot replace it/],
    [{ sources: ['a.txt'], owner: 'no-such-user' }, /no user or group for the owner 'no-such-user'/],
    [{ sources: ['a.txt'], owner: '70000' }, /over 65535/],
    [{ sources: ['a.txt'], mode: '999' }, /"999" is not a mode/],
  ])('refuses %j', async (request, message) => {
    const before = 'touch file; mkdir -p taken/a.txt';
    await expect(copy({ destination: '/', ...request }, { before })).rejects.toThrow(message);
  });

  test("merges into what is there, through links to directories, and keeps the destination's own mode", async () => {
    const before = 'mkdir -p real usr/lib; chmod 1777 real; touch real/old; ln -s /real x; ln -s ../usr/lib real/lib';
    const entries = [dir('src', { mode: 0o700 }), dir('src/lib'), 'src/lib/c.js'];
    const root = await copy({ sources: ['src'], destination: '/x' }, { before, entries });
    expect(files(root)).toEqual(['real/old', 'usr/lib/c.js', 'real/lib', 'x']);
    expect(listing(root, '%P %m')).toContain('real 1777');
  });

  test('lets the later source win, in whatever order the archive has them', async () => {
    const root = await copy({ sources: ['src', 'a.txt'], destination: '/' });
    expect(readFileSync(`${root}/a.txt`, 'utf8')).toBe('a.txt');
  });

  test('gives the owner to all that it makes, and the mode to all that it copies', async () => {
    const entries = [dir('s/d'), { name: 's/f', uid: 300_000 }, hardLink('s/h', 's/f')];
    const request = { sources: ['s'], destination: '/old/new', owner: '12', defaultOwner: '0:0', mode: '750' };
    const root = await copy(request, { entries, before: 'mkdir old' });
    expect(listing(root, '%f %U:%G %m')).toEqual([
      'd 12:12 750',
      'f 12:12 750',
      'h 12:12 750',
      'new 12:12 755',
      'old 0:0 755',
    ]);
    expect(listing(root, '%f %n')).toContain('h 2');
  });

  test('takes one file that is not in a tar, within the limit', async () => {
    const request = { sources: [], single: { name: '../run.sh', mode: 0o600, mtimeMs: 5000 }, destination: '/x/' };
    const root = await copy(request, { bytes: Buffer.from('hello') });
    expect(listing(`${root}/x`, '%P %m %s %Ts')).toEqual(['run.sh 600 5 5']);
    await expect(copy(request, { bytes: Buffer.alloc(9 * MiB) })).rejects.toMatchObject({ code: 'too_large' });
  });
});

describe('ADD', () => {
  const request = { destination: '/x', unpack: true, defaultOwner: '0:0' };

  test('unpacks a tar that it names, by its content and with its owners, and copies all else', async () => {
    const inner = await tarWith({ name: 'in/f', uid: 7 }, hardLink('h', 'in/f'), '.wh.kept');
    const entries = [
      { name: 'odd.bin', text: gzipSync(inner) },
      { name: 'not.tar.gz', text: gzipSync('text'), uid: 9 },
      { name: 'd/inner.tar', text: inner },
    ];
    const root = await copy({ ...request, sources: ['odd.bin', 'not.tar.gz', 'd'] }, { entries });
    expect(listing(`${root}/x`, '%P %U')).toEqual([
      '.wh.kept 0',
      'h 7',
      'in 0',
      'in/f 7',
      'inner.tar 0',
      'not.tar.gz 0',
    ]);
  });

  test('holds the tar inside to the limit, and refuses one that is cut or climbs out', async () => {
    const add = (text) => copy({ ...request, sources: ['t'] }, { entries: [{ name: 't', text }] });
    const big = await tarWith({ name: 'big', text: Buffer.alloc(9 * MiB) });
    await expect(add(gzipSync(big))).rejects.toMatchObject({ code: 'too_large' });
    await expect(add((await tarWith('a', 'b')).subarray(0, 1024))).rejects.toThrow('cut short');
    await expect(add(await tarWith('../a'))).rejects.toThrow('leads out');
  });
});

describe('COPY --from', () => {
  async function across(request) {
    const stage = scratchDirectory();
    shell(
      stage,
      `mkdir -p usr/lib/sub; ln -s /usr/lib lib; cd usr/lib; echo so > x.so.1; chown 4:5 x.so.1; chmod 4711 x.so.1
      ln -s /lib/x.so.1 x.so; ln -s /etc/passwd outside; ln x.so.1 sub/twin`,
    );
    const pack = (tree) => Array.from(packPaths(tree, request), (part) => Buffer.from(part));
    const root = await copy({ destination: '/', ...request }, { bytes: Buffer.concat(await Tree.use(stage, pack)) });
    return listing(root, '%P %y %U %m').filter((line) => !line.includes(' d '));
  }

  test('keeps owners, modes and the links inside a directory', async () => {
    const expected = ['outside l 0 777', 'sub/twin f 4 4711', 'x.so l 0 777', 'x.so.1 f 4 4711'];
    expect(await across({ sources: ['/lib'] })).toEqual(expected);
  });

  test('follows a link that it names, but never out of the stage', async () => {
    expect(await across({ sources: ['/lib/*.so', 'lib/outside'] })).toEqual(['outside l 0 777', 'x.so f 4 4711']);
  });

  test('copies a file whose other name is excluded', async () => {
    expect(await across({ sources: ['/usr/lib'], exclude: ['sub', '*e', '*.so'] })).toEqual(['x.so.1 f 4 4711']);
    expect(await across({ sources: ['/usr/lib/[sx]*'], exclude: ['twin', '*.so'] })).toEqual(['x.so.1 f 4 4711']);
  });

  test('says which source is missing', async () => {
    await expect(across({ sources: ['/lib', '/opt'] })).rejects.toThrow('"/opt" matches no file');
  });
});

test('wildcards match as they do in a shell', () => {
  const name = fc.string({ unit: fc.constantFrom(...'abé-'), minLength: 1, maxLength: 4 });
  const part = fc.constantFrom('a', 'b', 'é', '*', '?', '[ab]', '[^a]', '[a-b]', '\\-');
  const pairs = fc.sample(fc.tuple(fc.array(part, { minLength: 1, maxLength: 4 }), name), 1000);
  const script = pairs.map(([parts, text]) => `[[ '${text}' == ${parts.join('')} ]] && echo 1 || echo`).join('\n');
  const ours = pairs.map(([parts, text]) => `${new SourcePattern(parts.join('')).matchedLength([text]) ?? ''}\n`);
  expect(ours.join('')).toBe(shell('/', `LC_ALL=C.UTF-8\n${script}`).toString());
  expect(new SourcePattern(`${'*a'.repeat(100)}b`).matchedLength(['a'.repeat(255)])).toBeUndefined();
});

test('symbolic modes mean what they do to chmod', () => {
  const clause = fc.tuple(
    fc.constantFrom('', 'u', 'go', 'a'),
    fc.constantFrom(...'+-='),
    fc.constantFrom('', 'x', 'rwX', 's', 't', 'u'),
  );
  const text = fc.array(clause, { minLength: 1, maxLength: 3 }).map((all) => all.map((parts) => parts.join('')).join());
  const cases = fc.sample(fc.tuple(fc.integer({ min: 0, max: 0o777 }), text), 100);
  const root = scratchDirectory();
  const lines = cases.map(
    ([mode, change], index) => `: > ${index}; chmod -- ${mode.toString(8)} ${index}; chmod -- ${change} ${index}`,
  );
  shell(root, `umask 0\n${lines.join('\n')}`);
  const ours = cases.map(([mode, change], index) => `${index} ${parseModeChange(change)(mode, false).toString(8)}`);
  expect(ours.sort()).toEqual(listing(root, '%P %m'));
});
