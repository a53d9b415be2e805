import { createHash } from 'node:crypto';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { repositoryOf } from '../../../test/support/repositories.ts';
import { scratchDirectory } from '../../../test/support/scratch.ts';
import { StockadeError } from '../../core/errors.ts';
import { packHarvest } from './harvest-pack.ts';
import { makeBranch } from './new-branch.ts';
import { quarantine } from './quarantine.ts';
import { openRepository } from './repository.ts';
import { startingPointOf, takeSnapshot } from './starting-point.ts';

function object(type, content) {
  const body = Buffer.from(content, 'latin1');
  const id = createHash('sha1').update(`${type} ${body.length}\0`).update(body).digest('hex');
  return { id, text: `${id} ${type} ${body.length}\n${content}\n` };
}

const FILE = object('blob', 'text');
const tree = (...entries) =>
  object('tree', entries.map(([entry, { id }]) => `${entry}\0${Buffer.from(id, 'hex').toString('latin1')}`).join(''));
const PLAIN = tree(['100644 f', FILE]);
const commit = ({ id }, parent, who = 'A <a@a.test> 1 +0000') =>
  object('commit', `tree ${id}\nparent ${parent}\nauthor ${who}\ncommitter ${who}\n\nm\n`);
const harvest = (root, head, ...objects) =>
  `${root.id} ${head?.id ?? '-'} ${objects.length}\n${objects.map(({ text }) => text).join('')}`;

function reader(text) {
  const bytes = Buffer.from(text, 'latin1');
  return (position, length) => bytes.subarray(position, position + length);
}

async function host() {
  const { root, sh } = repositoryOf(
    'echo 1 >a; commit one; echo secret >a; git stash -q; git config fsck.hasDotgit ignore',
  );
  const repository = await openRepository(root, '');
  const start = await takeSnapshot(repository);
  const take = (text) => quarantine(repository, scratchDirectory(), start, { read: reader(text), wantsCommits: true });
  return { repository, sh, base: start.head, take };
}

test('only the objects that the branch needs enter the repository', async () => {
  const { repository, sh, base, take } = await host();
  const [head, stray] = [commit(PLAIN, base), object('blob', 'stray')];
  await makeBranch(repository, await take(harvest(PLAIN, head, head, PLAIN, FILE, stray)), 'new', 'S');
  expect(sh(`git rev-parse new; git cat-file -e ${stray.id} || echo absent`)).toBe(`${head.id}\nabsent`);
});

test.each([
  ['40000 .git', 'hasDotgit'],
  ['40000 .GiT', 'hasDotgit'],
  ['40000 git~1', 'hasDotgit'],
  ['40000 ..', 'hasDotdot'],
  ['40000 a/b', 'fullPathname'],
])('a tree with "%s" is refused, also in a commit that a later one undoes', async (entry, why) => {
  const { sh, base, take } = await host();
  const bad = tree([entry, PLAIN]);
  await expect(take(harvest(bad, undefined, bad, PLAIN, FILE))).rejects.toThrow(why);
  const head = commit(bad, base);
  await expect(take(harvest(PLAIN, head, head, bad, PLAIN, FILE))).rejects.toThrow(why);
  expect(sh(`git cat-file -e ${FILE.id} || echo absent`)).toBe('absent');
});

test('twin entries, a linked or crafted .gitmodules, a broken commit, a tag and a missing object are refused', async () => {
  const { base, take } = await host();
  const modules = object('blob', '[submodule "../../hooks"]\npath = x\nurl = ./x\n');
  for (const [bad, why] of [
    [tree(['120000 f', FILE], ['40000 f', PLAIN]), 'duplicateEntries'],
    [tree(['120000 .gitmodules', FILE]), 'gitmodulesSymlink'],
    [tree(['100644 .gitmodules', modules]), 'gitmodulesName'],
    [tree(['100644 f', object('blob', 'unsent')]), 'did not receive'],
  ])
    await expect(take(harvest(bad, undefined, bad, PLAIN, FILE, modules))).rejects.toThrow(why);
  const broken = commit(PLAIN, base, 'nobody');
  await expect(take(harvest(PLAIN, broken, broken, PLAIN, FILE))).rejects.toThrow('missingEmail');
  const tag = object('tag', `object ${base}\ntype commit\ntag v1\ntagger A <a@a.test> 1 +0000\n\nm\n`);
  await expect(take(harvest(PLAIN, undefined, PLAIN, FILE, tag))).rejects.toThrow('not a list of git objects');
  await expect(take(harvest(PLAIN, FILE, PLAIN, FILE))).rejects.toThrow('not a commit');
  await expect(take(harvest(FILE, undefined, FILE))).rejects.toThrow('is refused');
});

test("the user's objects that it was not given cannot be named", async () => {
  const { sh, take } = await host();
  const leak = tree(['100644 f', { id: sh('git rev-parse stash:a') }]);
  await expect(take(harvest(leak, undefined, leak))).rejects.toThrow('which it did not send');
  await expect(take(harvest(PLAIN, { id: sh('git rev-parse stash') }, PLAIN, FILE))).rejects.toThrow(
    'which it did not send',
  );
});

/** Each level names the one below it ten times. */
function multiplied(leaf, levels, name = '') {
  const all = [leaf];
  for (let level = 0; level < levels; level++)
    all.unshift(tree(...[...'0123456789'].map((digit) => [`${level ? 40000 : 100644} ${name}${digit}`, all[0]])));
  return all;
}

test('few objects that stand for too many files or bytes are refused', async () => {
  const { base, take } = await host();
  const heavy = multiplied(object('blob', 'x'.repeat(5_000_000)), 3);
  await expect(take(harvest(heavy[0], undefined, ...heavy))).rejects.toThrow('more than 4GiB larger');
  const many = multiplied(FILE, 12, 'n'.repeat(200));
  const head = commit(many[0], base);
  await expect(take(harvest(PLAIN, head, head, PLAIN, ...many))).rejects.toThrow('printed more than');
});

test('too many objects or commits, and too large a file, are refused', async () => {
  const { base, take } = await host();
  await expect(take(`${PLAIN.id} - 5000000\n`)).rejects.toThrow('more than 500000 git objects');
  await expect(take(`${PLAIN.id} - 1\n${FILE.id} blob ${2 ** 40}\n`)).rejects.toThrow('the limit is 100MiB');
  const commits = [commit(PLAIN, base)];
  while (commits.length <= 1000) commits.unshift(commit(PLAIN, commits[0].id));
  await expect(take(harvest(PLAIN, commits[0], PLAIN, FILE, ...commits))).rejects.toThrow('more than 1000 commits');
});

test('a harvest that is cut or altered gives a pack or a refusal', () => {
  const whole = harvest(PLAIN, undefined, PLAIN, FILE);
  const pack = (text) => [...packHarvest(reader(text), 'sha1').pack];
  fc.assert(
    fc.property(fc.nat(whole.length - 1), fc.string(), (at, extra) => {
      expect(() => pack(whole.slice(0, at))).toThrow('not a list');
      expect(() => pack(`${whole}x${extra}`)).toThrow('not a list');
      try {
        pack(whole.slice(0, at) + extra + whole.slice(at + 1));
      } catch (error) {
        expect(error).toBeInstanceOf(StockadeError);
      }
    }),
  );
});

test("metadata that is no object's id is not handed to git", () => {
  expect(startingPointOf({ 'git.tree': PLAIN.id })).toEqual({ tree: PLAIN.id });
  expect(startingPointOf({ 'git.tree': '--output=x' })).toBeUndefined();
  expect(startingPointOf({ 'git.tree': PLAIN.id, 'git.head': 'stash' })).toBeUndefined();
});
