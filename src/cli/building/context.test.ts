import { execFileSync } from 'node:child_process';
import * as fs from 'node:fs';
import { dirname } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { describe, expect, test } from 'vitest';
import { scratchDirectory } from '../../../test/support/scratch.ts';
import { IgnoreRules } from '../../dockerfile/ignore-rules.ts';
import { ContextTree } from './context-tree.ts';
import { FileDigests } from './file-digests.ts';
import { packEntries } from './tree-archive.ts';
import { Uploads } from './uploads.ts';

const LATER = Date.now() + 3_600_000;

/** A value that begins with `->` makes a link. `outside` lies beside the context. */
function contextOf(files, { ignore = '', ...limits } = {}) {
  const home = scratchDirectory();
  const root = `${home}/context`;
  for (const [name, content] of Object.entries({ '../outside/key': 'secret', ...files })) {
    fs.mkdirSync(dirname(`${root}/${name}`), { recursive: true });
    if (content.startsWith('->')) fs.symlinkSync(content.slice(2).replace('~', home), `${root}/${name}`);
    else fs.writeFileSync(`${root}/${name}`, content);
  }
  const rules = IgnoreRules.parse('.dockerignore', ignore);
  const tree = new ContextTree(root, rules, { maxBytes: 1e9, maxEntries: 1000, ...limits });
  const select = (patterns, more) => tree.select({ patterns: patterns.split(' '), ...more }).entries;
  const digests = (nowMs) => new FileDigests(`${home}/cache`, 'subject', nowMs);
  return {
    home,
    root,
    select,
    digests,
    names: (patterns, more) => [...select(patterns, more).keys()].sort().join(' '),
    hash(nowMs) {
      const known = digests(nowMs);
      const hash = new Uploads(known).addTree('all', select('.'));
      known.save();
      return hash;
    },
  };
}

function misremember(home) {
  const memory = `${home}/cache/${fs.readdirSync(`${home}/cache`)[0]}`;
  fs.writeFileSync(memory, fs.readFileSync(memory, 'utf8').replace(/:".*"/, ':"other"'));
  return memory;
}

describe('what a COPY takes', () => {
  const files = { 'a.md': '', '.b': '', 'src/[id].ts': '', 'src/c.md': '', 'src/deep/c.md': '', 'lib/d/e': '' };

  test.each([
    ['/src/../a.md ./lib/', {}, 'a.md lib lib/d lib/d/e'],
    ['*.md .? none*', {}, '.b a.md'],
    ['*/c.* src/[[]id].ts', {}, 'src/[id].ts src/c.md'],
    ['src', { excludes: ['*.md'] }, 'src src/[id].ts src/deep src/deep/c.md'],
    ['a.md src', { excludes: ['**/*.md', 'deep'] }, 'src src/[id].ts'],
    ['**/c.md', { parents: true }, 'src src/c.md src/deep src/deep/c.md'],
  ])('%s with %j', (patterns, more, names) => {
    expect(contextOf(files).names(patterns, more)).toBe(names);
  });

  test('what is ignored is not there, but for the exceptions', () => {
    const { names } = contextOf({ ...files, link: '->a.md' }, { ignore: '*.md\nsrc\nlib\n!**/deep' });
    expect(names('.')).toBe('.b link src src/deep src/deep/c.md');
    expect(names('*.md .b')).toBe('.b');
    for (const source of ['a.md', 'link', 'lib', 'src/c.md']) expect(() => names(source)).toThrow('.dockerignore');
  });

  test('a link is followed where it is named, and stays a link inside a directory', () => {
    const { select } = contextOf({ 'real/f': 'x', 'real/l': '->/etc', near: '->real', rooted: '->/near/../real/f' });
    expect(select('near').get('near/f').stats.isFile()).toBe(true);
    expect(select('near').get('near/l').target).toBe('/etc');
    expect(select('rooted').get('rooted').stats.size).toBe(1);
  });

  test('no link or path leads out of the context', () => {
    const { names, select } = contextOf({ up: '->../outside', far: '->~/outside', key: '->up/key', loop: '->loop' });
    for (const source of ['up', 'up/key', 'far/key', 'key', 'k*', 'loop', '../outside/key'])
      expect(() => names(source), source).toThrow("is not in the build's context");
    expect(names('*/* up/k* far/*')).toBe('');
    expect([...select('.').values()].every(({ target }) => target)).toBe(true);
  });

  test('a pipe is left out, and a name that is not UTF-8 is refused', () => {
    const { root, names } = contextOf({ a: '' });
    execFileSync('mkfifo', [`${root}/pipe`]);
    expect(names('.')).toBe('a');
    fs.writeFileSync(Buffer.concat([Buffer.from(`${root}/`), Buffer.from([0xff])]), '');
    expect(() => names('.')).toThrow('is not UTF-8');
  });

  test('too many bytes or files are refused', () => {
    expect(() => contextOf({ a: '123', b: '456' }, { maxBytes: 5 }).names('.')).toThrow('larger than 5B');
    expect(() => contextOf(files, { maxEntries: 3 }).names('.')).toThrow('more than 3 files');
  });
});

describe("an upload's hash", () => {
  test('follows names, modes, contents and links, and not times or owners', () => {
    const { root, hash } = contextOf({ a: '1', link: '->a' });
    const hashes = [hash()];
    fs.utimesSync(`${root}/a`, 1, 1);
    fs.chownSync(`${root}/a`, 5, 5);
    expect(hash()).toBe(hashes[0]);
    for (const change of ['chmod +x a', 'printf 2 >a', 'mv a b', 'ln -sf b link', 'mkdir empty']) {
      execFileSync('sh', ['-c', change], { cwd: root });
      hashes.push(hash());
    }
    expect(new Set(hashes).size).toBe(6);
  });

  test('comes from memory for a file that has not changed, and never for one that has only just been written', () => {
    const { home, hash } = contextOf({ a: '1' });
    const first = hash();
    expect(fs.existsSync(`${home}/cache`)).toBe(false);
    expect(hash(LATER)).toBe(first);
    const memory = misremember(home);
    expect(hash(LATER)).not.toBe(first);
    fs.writeFileSync(memory, '{"cut');
    expect(hash(LATER)).toBe(first);
  });

  test('notices a change that keeps the size and the time', () => {
    const { root, hash } = contextOf({ a: '1' });
    const write = (text) => execFileSync('sh', ['-c', `sleep 0.02; printf ${text} >a; touch -d @1 a`], { cwd: root });
    write('1');
    const first = hash(LATER);
    write('2');
    expect(hash(LATER)).not.toBe(first);
  });
});

describe('an archive', () => {
  function hashed({ select, digests }) {
    const entries = [...select('.')].sort(([a], [b]) => (a < b ? -1 : 1));
    const known = digests();
    new Uploads(known).addTree('all', new Map(entries));
    return () => buffer(packEntries(entries, known));
  }

  test('gives tar the same tree, long names and all', async () => {
    const long = `${'é'.repeat(100)}/${'n'.repeat(200)}`;
    const context = contextOf({ [long]: 'x'.repeat(700_001), empty: '', 'a\nb': '1', link: `->${long}` });
    fs.chmodSync(`${context.root}/empty`, 0o4751);
    const copy = scratchDirectory();
    execFileSync('tar', ['-xpC', copy], { input: await hashed(context)() });
    execFileSync('diff', ['-r', '--no-dereference', context.root, copy]);
    expect(fs.statSync(`${copy}/empty`).mode & 0o7777).toBe(0o4751);
  });

  test('fails if a remembered hash is wrong, and the next one is right', async () => {
    const context = contextOf({ a: '1' });
    context.hash(LATER);
    misremember(context.home);
    await expect(hashed(context)()).rejects.toThrow('changed while it was being read');
    expect(await hashed(context)()).toHaveLength(2048);
  });

  test.each([
    ['is written to', 'printf 123456 >d/key'],
    ['is put behind a link that leads out', 'rm -r d; ln -s ../outside d'],
  ])('fails if a file %s after it was hashed', async (_, change) => {
    const context = contextOf({ 'd/key': 'public' });
    const pack = hashed(context);
    execFileSync('sh', ['-c', change], { cwd: context.root });
    await expect(pack()).rejects.toThrow('changed while it was being read');
  });
});
