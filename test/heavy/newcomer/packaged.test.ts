import { afterEach, beforeAll, expect, test } from 'vitest';
import { NODE_LTS } from '../nvm.ts';
import { asRoot, asUser, filesOfOthers, HOME, machine, succeeds } from './machine.ts';

const TARBALL = `${HOME}/stockade.tgz`;
const GIT_URL = `git+file://${HOME}/stockade`;
const RUN = `run -- python3 -c 'print(6 * 7)'`;

const PROGRAM = `
import { localServer, Stockade, StockadeError } from 'stockade/client';

const { apiUrl } = await localServer();
const { audit } = await Stockade.local();
const [entry] = await audit.latest({ type: 'server' });
// @ts-expect-error Were the types lost, they would be "any", and this would pass.
entry?.message satisfies number | undefined;
console.log(new URL(apiUrl).hostname, typeof entry?.message, StockadeError.name);
`;

/** Makes a project that depends on Stockade, and gives the start of a script that runs in it. */
async function project(name: string, manifest: object, install: string): Promise<string> {
  const there = `cd ~/${name} &&`;
  await succeeds(`mkdir ~/${name} && ${there} cat >package.json && npm install ${install}`, JSON.stringify(manifest));
  return there;
}

beforeAll(() =>
  succeeds(`npm pack --pack-destination ~ && mv ~/stockade-*.tgz ${TARBALL} &&
    git init -q && git add -A && git -c user.name=A -c user.email=a@example.com commit -qm First`),
);
afterEach(() => succeeds('./stockade stop --kill'));

test('the tarball is small, and has no source, no addon and nothing of the machine that packed it', async () => {
  expect(Number(await asRoot(`stat -c %s ${TARBALL}`))).toBeLessThan(5 * 2 ** 20);
  const names = await asRoot(`tar -tf ${TARBALL}`);
  expect(names).toMatch(/^package\/dist\/licenses\.txt$/m);
  expect(names).not.toMatch(/^package\/(src|web|test|bench|node_modules)\/|\.node$|\/\./m);
  expect(await asRoot(`tar -xOf ${TARBALL} | grep -cF -e ${machine.user} -e ${machine.marker} || true`)).toBe('0');
});

test('from the tarball, with scripts skipped, it runs, and a strict program can use the client', async () => {
  const there = await project('from-tarball', { type: 'module' }, `--ignore-scripts ${TARBALL}`);
  expect((await asUser(`${there} npx --no stockade doctor`)).stdout).toContain('"npx stockade run"');
  expect(await succeeds(`${there} npx --no stockade setup && npx --no stockade ${RUN}`)).toBe('42\n');

  const tsc = '~/stockade/node_modules/.bin/tsc --strict --module nodenext --target es2022 --lib es2023';
  expect(await succeeds(`${there} cat >main.ts && ${tsc} main.ts && node main.js`, PROGRAM)).toBe(
    '127.0.0.1 string StockadeError\n',
  );
});

test("installed by root for everyone, it runs for a user on the LTS Node, which is not the packer's", async () => {
  const onLts = `export PATH=${NODE_LTS}/bin:$PATH && cd &&`;
  await asRoot(
    `. ${HOME}/.npm-settings && ${onLts} npm install --global --prefix /usr/local --ignore-scripts ${TARBALL}`,
  );
  expect((await asUser(`${onLts} stockade doctor`)).stdout).toContain('"stockade run"');
  expect(await succeeds(`${onLts} stockade setup && stockade ${RUN}`)).toBe('42\n');
  const lts = await asRoot(`${NODE_LTS}/bin/node --version`);
  expect(await asRoot('/proc/$(pgrep -x stockade-server)/exe --version')).toBe(lts);
  expect(await filesOfOthers()).toBe('');
});

test('from a git URL, npm builds it, and it runs', async () => {
  const there = await project('from-git', { allowScripts: { 'better-sqlite3': false } }, GIT_URL);
  expect(await succeeds(`${there} ls node_modules/stockade`)).not.toMatch(/^src$/m);
  expect(await succeeds(`${there} npx --no stockade setup && npx --no stockade ${RUN}`)).toBe('42\n');
});

test('from a git URL, with scripts skipped, the first command builds it', async () => {
  const there = await project('from-git-unbuilt', {}, `--ignore-scripts ${GIT_URL}`);
  expect(await succeeds(`${there} npx --no stockade setup && npx --no stockade ${RUN}`)).toBe('42\n');
  expect(await succeeds(`${there} ls node_modules/stockade/dist`)).toMatch(/^client\.d\.mts$/m);
});
