import * as fs from 'node:fs';
import { tmpdir } from 'node:os';
import { expect, onTestFinished, test } from 'vitest';
import { parseConfig } from '../config/load.ts';
import { openStore } from '../store/store.ts';
import { decrypt, newKey } from './cipher.ts';
import { requireClusterKey, Vault } from './vault.ts';

const settingsOf = (key, previous) => ({
  masterKey: key && { sensitive: key },
  previousMasterKey: previous && { sensitive: previous },
});

async function setUp() {
  const dir = fs.mkdtempSync(`${tmpdir()}/stockade-test-`);
  const store = await openStore(`${dir}/db`);
  onTestFinished(() => store.close().then(() => fs.rmSync(dir, { recursive: true })));
  return {
    dir,
    store,
    open: (key, previous, through = store) =>
      Vault.open(through, { async recordDurably() {} }, dir, settingsOf(key, previous)),
    keyFiles: () => fs.readdirSync(dir).filter((name) => name.startsWith('master')),
    inside: () => fs.readFileSync(`${dir}/master.key`, 'utf8').trim(),
    wrapped: async () => (await store.db.selectFrom('sealed_keys').selectAll().executeTakeFirst()).sealed,
  };
}

test('sealed text opens only unchanged and in its own context', async () => {
  const vault = await (await setUp()).open();
  const sealed = vault.seal('välue', 'here');
  expect(vault.unseal(sealed, 'here')).toBe('välue');
  expect(vault.seal('välue', 'here')).not.toBe(sealed);
  expect(() => vault.unseal(sealed, 'there')).toThrow('has been changed');
  const flipped = sealed.slice(0, 20) + (sealed[20] === 'A' ? 'B' : 'A') + sealed.slice(21);
  for (const bad of ['', flipped, sealed.slice(0, -8), `7${sealed}`])
    expect(() => vault.unseal(bad, 'here')).toThrow('has been changed');
});

test("after an import, what either server sealed opens with the cluster's master key alone", async () => {
  const [machine, cluster, own] = [await setUp(), await setUp(), newKey()];
  const [theirs, ours] = [await machine.open(), await cluster.open(own)];
  const itsKey = machine.inside();
  fs.rmSync(`${machine.dir}/master.key`);
  await expect(ours.shareKeysWith(machine.store, own)).rejects.toThrow('does not open');
  await ours.shareKeysWith(machine.store, itsKey);
  const next = await machine.open(own);
  for (const vault of [theirs, ours]) expect(next.unseal(vault.seal('text', 'here'), 'here')).toBe('text');
  expect(() => theirs.unseal(next.seal('text', 'here'), 'here')).toThrow('has been changed');
});

test("a replica's master key must be the database's, or take over from that", async () => {
  const [{ store, open }, right, other] = [await setUp(), newKey(), newKey()];
  await requireClusterKey(store, settingsOf(right));
  await open(right);
  for (const settings of [settingsOf(right), settingsOf(other, right)]) await requireClusterKey(store, settings);
  await expect(requireClusterKey(store, settingsOf(other))).rejects.toThrow('Give all replicas the right one');
});

test('a rotation keeps old text, leaves no trace for the old key, and seals new text out of its reach', async () => {
  const { dir, open, inside, wrapped } = await setUp();
  const vault = await open();
  const [old, oldKey, oldWrapped] = [vault.seal('old', ''), inside(), await wrapped()];
  await vault.rotate('k1');
  const recent = vault.seal('new', '');
  expect(inside()).not.toBe(oldKey);
  expect(fs.statSync(`${dir}/master.key`).mode & 0o777).toBe(0o600);
  for (const name of fs.readdirSync(dir)) expect(fs.readFileSync(`${dir}/${name}`).includes(oldWrapped)).toBe(false);
  const [oldDataKey] = JSON.parse(decrypt(oldKey, oldWrapped, 'data-keys'));
  expect([old, recent].map((sealed) => decrypt(oldDataKey, sealed.slice(2), ''))).toEqual(['old', undefined]);
  const reopened = await open();
  expect([old, recent].map((sealed) => reopened.unseal(sealed, ''))).toEqual(['old', 'new']);
});

test.each(['before', 'after'])('a rotation that is cut short %s its commit loses nothing', async (when) => {
  const { store, open, keyFiles } = await setUp();
  const sealed = (await open()).seal('kept', '');
  const cut = { ...store };
  const vault = await open(undefined, undefined, cut);
  if (when === 'before') cut.db = undefined;
  else cut.sync = () => Promise.reject(new Error('crash'));
  await expect(vault.rotate('k1')).rejects.toThrow();
  expect(keyFiles()).toEqual(['master.key', 'master.key.next']);
  expect((await open()).unseal(sealed, '')).toBe('kept');
  expect(keyFiles()).toEqual(['master.key']);
  expect((await open()).unseal(sealed, '')).toBe('kept');
});

test('a start on an empty database keeps the key of the one that was there before', async () => {
  const { store, open, inside } = await setUp();
  await open();
  const key = inside();
  await store.db.deleteFrom('sealed_keys').execute();
  await open();
  expect(inside()).toBe(key);
});

test('the key moves out of the directory, on to another, and back in', async () => {
  const { open, keyFiles } = await setUp();
  const [first, second] = [newKey(), newKey()];
  const sealed = (await open()).seal('kept', '');
  const vault = await open(first);
  expect(keyFiles()).toEqual([]);
  await expect(vault.rotate('k1')).rejects.toThrow('comes from outside');
  await expect(vault.follow(settingsOf(second))).rejects.toThrow('not the one');
  await vault.follow(settingsOf());
  expect(keyFiles()).toEqual([]);
  await vault.follow(settingsOf(second, first));
  await expect(open(first)).rejects.toThrow('not the one');
  await expect(open()).rejects.toThrow('is missing');
  expect(keyFiles()).toEqual([]);
  expect((await open(second, first)).unseal(sealed, '')).toBe('kept');
  await open(undefined, second);
  expect((await open()).unseal(sealed, '')).toBe('kept');
});

test('a key is read from a file or a variable, in hex or base64, and a bad one is never quoted', async () => {
  const { dir } = await setUp();
  const key = newKey();
  const read = (text, env) => parseConfig(text, `${dir}/stockade.yaml`, env).secrets.masterKey.sensitive;
  fs.writeFileSync(`${dir}/outside`, `\uFEFF${key.toUpperCase()}\r\n\r\n`);
  const inFile = 'secrets: { masterKeyFile: outside }';
  expect(read(inFile)).toBe(key);
  expect(read('', { STOCKADE_MASTER_KEY: Buffer.from(key, 'hex').toString('base64') })).toBe(key);
  expect(() => read(inFile, { STOCKADE_MASTER_KEY: newKey() })).toThrow('set too, to another key');
  expect(() => read('', { STOCKADE_MASTER_KEY: 'hunter2' })).toThrow(
    /^(?!.*hunter2).*STOCKADE_MASTER_KEY to hold 32 bytes/,
  );
});
