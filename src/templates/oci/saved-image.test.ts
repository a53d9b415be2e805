import { readdirSync, writeFileSync } from 'node:fs';
import { buffer } from 'node:stream/consumers';
import { gzipSync } from 'node:zlib';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { digestOf, dockerSave, HERE, makeImage, makeIndex, ociLayout, tarOf } from '../../../test/support/oci-image.ts';
import { scratchDirectory } from '../../../test/support/scratch.ts';
import { StockadeError } from '../../core/errors.ts';
import { MiB } from '../../core/units.ts';
import { parseImageConfig } from './image-config.ts';
import { findSavedImage } from './saved-image.ts';
import { TarFile } from './tar-file.ts';

const image = await makeImage({ layers: [{ a: 'one' }, { b: 'two' }, { a: 'one' }], config: { User: 'app' } });
const other = await makeImage({ layers: [{ c: 'three' }], platform: { ...HERE, architecture: 's390x' } });
const Config = `${digestOf(image.configBytes).slice(7)}.json`;
const Layers = ['0/layer.tar', '1/layer.tar', '2/layer.tar'];
const OLD = { digest: digestOf(image.configBytes), user: 'app', digests: image.tars.map(digestOf) };
const NEW = { digest: image.digest, user: 'app', digests: image.manifest.layers.map(({ digest }) => digest) };
const listing = (...manifests) => ({ 'index.json': JSON.stringify({ manifests }) });
const entry = ({ digest, size }, more) => ({ digest, size, ...more });
const pathOf = ({ digest }) => `blobs/${digest.replace(':', '/')}`;

async function load(bytes, { maxBytes = 16 * MiB, reserveBytes = 0, dir = scratchDirectory() } = {}) {
  writeFileSync(`${dir}/image`, await bytes);
  const tar = await TarFile.open(`${dir}/image`, { maxBytes, reserveBytes }, new AbortController().signal);
  try {
    expect(readdirSync(dir)).toEqual(['image']);
    const found = await findSavedImage(tar, maxBytes);
    const { config, layers } = await found.contents();
    const digests = [];
    for (const layer of layers) digests.push(digestOf(await buffer(layer.bytes())));
    return { digest: found.digest, user: config.settings.user, digests };
  } finally {
    await tar.close();
  }
}

const long = `${'long/'.repeat(80)}layer`;
test.each([
  ["Docker's old layout", () => dockerSave(image), OLD],
  ['it, gzipped', async () => gzipSync(await dockerSave(image)), OLD],
  ['it, with a repeated layer as a link', () => dockerSave(image, { [Layers[2]]: { link: '../0/layer.tar' } }), OLD],
  ['it, with gzipped layers', () => dockerSave(image, { [Layers[1]]: gzipSync(image.tars[1]) }), OLD],
  [
    'it, with long and dotted names',
    () => dockerSave(image, { [`./${long}`]: image.tars[1], [Layers[1]]: { hardLink: long } }),
    OLD,
  ],
  ['it, beside an empty index', () => dockerSave(image, { 'index.json': '{"manifests":null}' }), OLD],
  ["OCI's layout", () => ociLayout(image), NEW],
  ['it, gzipped', async () => gzipSync(await ociLayout(image)), NEW],
  [
    'it, with an attestation',
    () =>
      ociLayout(
        image,
        listing(entry(other, { annotations: { 'io.containerd.manifest.subject': image.digest } }), entry(image)),
      ),
    NEW,
  ],
  ['it, with two tags', () => ociLayout(image, listing(entry(image), entry(image))), NEW],
  [
    'it, with two platforms',
    () => ociLayout(image, listing(...[other, image].map((each) => entry(each, { platform: each.platform })))),
    NEW,
  ],
])('an archive is read: %s', async (_, make, expected) => expect(await load(make())).toEqual(expected));

test("an index in an archive needs only this machine's image", async () => {
  const index = makeIndex([other, image]);
  for (const digest of other.blobs.keys()) index.blobs.delete(digest);
  expect(await load(ociLayout(index))).toEqual({ ...NEW, digest: index.digest });
});

const manifestOf = (...images) => ({ 'manifest.json': JSON.stringify(images) });
const bomb = gzipSync(Buffer.alloc(17 * MiB));
test.each([
  ['nothing', () => '', 'neither manifest.json nor index.json'],
  ['text', () => 'FROM python\n'.repeat(100), 'not a tar'],
  ['a root filesystem', () => tarOf({ 'etc/passwd': 'root' }), 'docker export'],
  ['a cut tar', async () => (await dockerSave(image)).subarray(0, 1000), 'cut short'],
  ['a cut gzip', async () => gzipSync(await dockerSave(image)).subarray(0, 100), 'gzip data is damaged'],
  ['two images', () => dockerSave(image, manifestOf({ Config, Layers }, { Config: 'b', Layers })), 'holds 2 images'],
  ['two images of OCI', () => ociLayout(image, listing(entry(image), entry(other))), 'holds 2 images'],
  ['another platform', () => dockerSave(other), 'only for linux/s390x'],
  [
    'a layer too many',
    () => dockerSave(image, manifestOf({ Config, Layers: [...Layers, Layers[0]] })),
    'different layers',
  ],
  ['a swapped layer', () => dockerSave(image, { [Layers[1]]: other.tars[0] }), 'does not have that digest'],
  [
    'a swapped layer of OCI',
    () => ociLayout(image, { [pathOf(image.manifest.layers[1])]: 'x' }),
    'does not have that digest',
  ],
  [
    'a swapped manifest',
    () => ociLayout(image, { [pathOf(image)]: other.blobs.get(other.digest) }),
    'does not have that digest',
  ],
  [
    'a link to a file of the host',
    () => dockerSave(image, { [Layers[1]]: { link: import.meta.filename } }),
    'lacks the file',
  ],
  ['a link to itself', () => dockerSave(image, { [Layers[1]]: { link: 'layer.tar' } }), 'lacks the file'],
  ['a huge manifest', () => dockerSave(image, { 'manifest.json': ' '.repeat(5 * MiB) }), 'larger than 4MiB'],
  ['gzip past the limit', () => bomb, 'larger than 16MiB, the limit'],
  ['a gzipped layer past the limit', () => dockerSave(image, { [Layers[1]]: bomb }), 'larger than 16MiB, the limit'],
  [
    'too many entries',
    async () => Buffer.concat(Array(10_001).fill((await tarOf({ a: '' })).subarray(0, 512))),
    'more than 10000',
  ],
])('an archive is refused: %s', (_, make, why) => expect(load(make())).rejects.toThrow(why));

test("a gzipped archive is not unpacked into the disk's reserve", async () => {
  await expect(load(gzipSync(await dockerSave(image)), { reserveBytes: 2 ** 53 })).rejects.toMatchObject({
    code: 'disk_full',
  });
});

test('a damaged archive is refused with a reason, or gives what its digest names', async () => {
  const dir = scratchDirectory();
  const archives = [
    [await dockerSave(image), OLD],
    [await ociLayout(image), NEW],
  ];
  const survives = fc.asyncProperty(
    fc.constantFrom(...archives),
    fc.noBias(fc.nat()),
    fc.nat(255),
    async ([whole, expected], at, byte) => {
      const filled = [...whole.keys()].filter((index) => whole[index] !== 0);
      const damaged = Buffer.from(whole);
      damaged[filled[at % filled.length]] = byte;
      const result = await load(damaged, { dir }).catch((error) => error);
      if (result instanceof Error) expect(result).toBeInstanceOf(StockadeError);
      else if (result.digest === expected.digest) expect(result).toEqual(expected);
    },
  );
  await fc.assert(survives, { numRuns: 200 });
});

const settingsOf = (config) => parseImageConfig(Buffer.from(JSON.stringify({ config, rootfs: {} }))).settings;

test("an image's config becomes the environment", () => {
  const Env = ['A=1', 'B=x=y\nz', 'EMPTY=', 'UNSET', '=nameless', 'A=2'];
  expect(
    settingsOf({ Env, User: '7:8', WorkingDir: 'srv', Entrypoint: ['a', ''], Cmd: 'b', Shell: ['c', '-c'] }),
  ).toEqual({
    env: { A: '2', B: 'x=y\nz', EMPTY: '' },
    user: '7:8',
    workdir: '/srv',
    entrypoint: ['a', ''],
    cmd: ['b'],
    shell: ['c', '-c'],
  });
  for (const config of [null, { Env: null, User: '', WorkingDir: '', Entrypoint: [''], Cmd: null }]) {
    expect(settingsOf(config)).toEqual({ env: {} });
  }
  expect(() => settingsOf({ Env: ['A=\0'] })).toThrow('NUL');
  expect(() => settingsOf({ Env: [`A=${'x'.repeat(300_000)}`] })).toThrow('more than 256KiB');
});
