import { mkdirSync, symlinkSync, writeFileSync } from 'node:fs';
import { dirname } from 'node:path';
import { expect, test } from 'vitest';
import { scratchDirectory } from '../../../test/support/scratch.ts';
import { appFiles } from './app-files.ts';

function directoryOf(files) {
  const root = scratchDirectory();
  for (const [path, text] of Object.entries(files)) {
    mkdirSync(dirname(`${root}/${path}`), { recursive: true });
    writeFileSync(`${root}/${path}`, text);
  }
  return root;
}

async function chosen(files) {
  const { entries, withheld } = await appFiles(directoryOf(files), 1000);
  const sent = [...entries].flatMap(([name, { stats }]) => (stats.isFile() && !name.endsWith('ignore') ? name : []));
  return { sent: sent.sort(), withheld };
}

const APP = { 'src/a.js': '', 'src/.env.local': '', '.env': '', '.git/config': '', 'a.log': '' };

test('files that tend to hold credentials stay behind, at any depth, and are named', async () => {
  expect(await chosen(APP)).toEqual({ sent: ['a.log', 'src/a.js'], withheld: ['.env', '.git', 'src/.env.local'] });
});

test('an exception brings a private file along only if it names it', async () => {
  expect(await chosen({ ...APP, '.dockerignore': '*\n!src' })).toEqual({
    sent: ['src/a.js'],
    withheld: ['src/.env.local'],
  });
  expect((await chosen({ ...APP, '.stockadeignore': '!*\n!.env' })).sent).toEqual(['.env', 'a.log', 'src/a.js']);
});

test('.stockadeignore has the last word over .dockerignore, with CRLF and a BOM too', async () => {
  const rules = { '.dockerignore': 'src\n*.log', '.stockadeignore': '\uFEFF# [ours\r\n\r\n!src\r\n.git\r\n' };
  expect(await chosen({ ...APP, ...rules })).toEqual({ sent: ['src/a.js'], withheld: ['.env', 'src/.env.local'] });
  await expect(chosen({ '.stockadeignore': 'a\n[' })).rejects.toThrow('.stockadeignore:2');
});

test('a link is sent as a link, and too much is refused', async () => {
  const root = directoryOf({ '.env': 'secret' });
  symlinkSync('.env', `${root}/settings`);
  expect([...(await appFiles(root, 1)).entries]).toMatchObject([['settings', { target: '.env' }]]);
  await expect(chosen({ big: 'x'.repeat(1001) })).rejects.toThrow('With big, the files are larger than');
});
