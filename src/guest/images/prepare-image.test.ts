import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { scratchDirectory } from '../../../test/support/scratch.ts';
import { listing, shell } from '../../../test/support/trees.ts';
import { ImageFiles } from './image-files.ts';
import { prepareImage } from './prepare-image.ts';
import { Tree } from './tree.ts';

const prepare = (root, request = {}) => Tree.use(root, (tree) => prepareImage(new ImageFiles(tree), request));
const read = (root, path) => readFileSync(`${root}${path}`, 'utf8');
const accounts = (root) => shell(root, 'cut -d: -f1,3,4 etc/passwd').toString().trim().split('\n');

function image(script, ...users) {
  const root = scratchDirectory();
  const rows = ['root:0', ...users].map((user) => user.replace(/(\w+):(\d+)/, '$1:x:$2:$2::/home/$1:/bin/sh'));
  shell(root, `mkdir etc; printf '%s\\n' ${rows.join(' ')} > etc/passwd; ${script}`);
  return root;
}

test('an empty root gets all that a template needs, and is told that it has no shell', async () => {
  const root = scratchDirectory();
  expect(await prepare(root)).toEqual({ lacks: [expect.stringContaining('no shell')] });
  expect(accounts(root)).toEqual(['root:0:0', 'user:1000:1000']);
  const expected = ['home 0 755', 'home/user 1000 755', 'tmp 0 1777', 'var/tmp 0 1777', 'etc/sudoers.d/stockade 0 440'];
  expect(listing(root, '%P %U %m')).toEqual(expect.arrayContaining(expected));
  expect(read(root, '/etc/hosts')).toContain('127.0.0.1 sandbox\n');
});

test('the second time changes nothing', async () => {
  const root = image('echo PATH=/bin > etc/profile; : > etc/shadow; : > etc/sudoers', 'node:1000', 'user:1001');
  await prepare(root);
  const before = listing(root, '%P %s %C@');
  await prepare(root);
  expect(listing(root, '%P %s %C@')).toEqual(before);
});

test("uid 1000 is left free for a build's steps until the user is asked for", async () => {
  const root = scratchDirectory();
  await prepare(root, { skipUser: true });
  expect(accounts(root)).toEqual(['root:0:0']);
});

test("where uid 1000 has another name, it goes by that of the template's user", async () => {
  const root = image(': > etc/shadow', 'node:1000');
  await prepare(root);
  expect(accounts(root)).toEqual(['root:0:0', 'user:1000:1000', 'node:1000:1000']);
  expect(read(root, '/etc/shadow')).toMatch(/^user:\*:/);
  await prepare(root, { defaultUser: 'node' });
  expect(accounts(root)).toEqual(['root:0:0', 'node:1000:1000', 'user:1000:1000']);
});

test('a user with another uid moves to 1000 with its files', async () => {
  const root = image('mkdir app; touch app/tool app/other; chown 1001 app app/tool; chmod 4755 app/tool', 'user:1001');
  expect(await prepare(root, { defaultUser: '1001:7' })).toMatchObject({ defaultUser: 'user:7' });
  expect(accounts(root)).toEqual(['root:0:0', 'user:1000:1001']);
  expect(listing(`${root}/app`, '%P %U %m')).toEqual(['other 0 644', 'tool 1000 4755']);
});

test("a user that shares root's uid does not take root's files", async () => {
  const root = image('', 'user:0');
  await prepare(root);
  expect(accounts(root)).toEqual(['root:0:0', 'user:1000:0']);
  expect(listing(root, '%U %P').filter((line) => line.startsWith('1000'))).toEqual(['1000 home/user']);
});

test('links in the place of resolv.conf and /var/tmp are replaced, and the hosts of the image are kept', async () => {
  const root = image(`mkdir run var; echo theirs > run/resolv; ln -s ../run/resolv etc/resolv.conf; ln -s ../tmp var/tmp
    printf '127.0.0.1 localhost db' > etc/hosts`);
  await prepare(root);
  expect([read(root, '/etc/resolv.conf'), read(root, '/run/resolv')]).toEqual(['nameserver 127.0.0.1\n', 'theirs\n']);
  expect(listing(`${root}/var`, '%y %P')).toEqual(['d tmp']);
  expect(read(root, '/etc/hosts')).toMatch(/^127.0.0.1 localhost db\n127.0.0.1 sandbox\n/);
});

test.each([
  ['if true; then\n  PATH="/usr/local/bin:/usr/bin:/bin:/usr/local/games:/usr/games"\nfi\nexport PATH', '/my bin:/bin'],
  ['export PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin', '/my bin:/bin'],
  ["PATH='/usr/bin'\nexport PATH=$PATH:/opt/go/bin", '/my bin:/bin:/opt/go/bin'],
])("a profile keeps the template's PATH: %j", async (profile, expected) => {
  const root = image(`cat > etc/profile <<'END'\n${profile}\nEND`);
  await prepare(root);
  expect(shell(root, `PATH='/my bin:/bin' /bin/sh -c '. ./etc/profile; echo "$PATH"' 2>&1`).toString()).toBe(
    `${expected}\n`,
  );
});

test('a shell for another architecture is reported', async () => {
  const root = image(String.raw`mkdir bin; cp /bin/true bin/busybox; ln -s /bin/busybox bin/sh
    printf '\xf3' | dd of=bin/busybox bs=1 seek=18 conv=notrunc status=none`);
  const lacks = [expect.stringContaining('built for riscv64'), expect.stringContaining('no bash')];
  expect(await prepare(root)).toEqual({ shell: '/bin/sh', foreign: 'riscv64', lacks });
});
