import * as fs from 'node:fs';
import { pipeline } from 'node:stream/promises';
import { pack } from 'tar-stream';
import { sha256 } from '../../src/core/ids.ts';
import { DEFAULT_API_PORT } from '../../src/core/service-ports.ts';
import { MiB } from '../../src/core/units.ts';
import { SYSTEM_PATH } from '../../src/setup/host-command.ts';
import type { Layer } from './layer-cache.ts';

const OCI = 'application/vnd.oci.image';
const PLATFORM = { os: 'linux', architecture: process.arch === 'x64' ? 'amd64' : process.arch };
const RUNS = {
  Env: [`PATH=${SYSTEM_PATH}`],
  Entrypoint: ['tini', '--', '/opt/stockade/entrypoint'],
  Cmd: ['--help'],
  ExposedPorts: { [`${DEFAULT_API_PORT}/tcp`]: {} },
};

interface Image {
  name: string;
  layers: Layer[];
  /** How a container of it starts. */
  runs?: object;
}

const blobPath = (digest: string): string => `blobs/${digest.replace(':', '/')}`;

/** The small files of an OCI image layout, by their paths. */
function describe({ name, layers, runs = RUNS }: Image): Map<string, string> {
  const files = new Map([['oci-layout', JSON.stringify({ imageLayoutVersion: '1.0.0' })]]);
  const blob = (mediaType: string, value: object) => {
    const text = JSON.stringify(value);
    const digest = `sha256:${sha256(text)}`;
    files.set(blobPath(digest), text);
    return { mediaType, digest, size: Buffer.byteLength(text) };
  };
  const rootfs = { type: 'layers', diff_ids: layers.map(({ digest }) => digest) };
  const manifest = blob(`${OCI}.manifest.v1+json`, {
    schemaVersion: 2,
    mediaType: `${OCI}.manifest.v1+json`,
    config: blob(`${OCI}.config.v1+json`, { ...PLATFORM, config: runs, rootfs }),
    layers: layers.map(({ digest, size }) => ({ mediaType: `${OCI}.layer.v1.tar`, digest, size })),
  });
  const annotations = { 'io.containerd.image.name': name, 'org.opencontainers.image.ref.name': name.split(':').at(-1) };
  const index = { schemaVersion: 2, manifests: [{ ...manifest, platform: PLATFORM, annotations }] };
  return files.set('index.json', JSON.stringify(index));
}

export async function writeArchive({ output, ...image }: Image & { output: string }): Promise<void> {
  const archive = pack();
  async function fill(): Promise<void> {
    for (const [path, text] of describe(image)) archive.entry({ name: path }, text);
    for (const { path, digest, size } of image.layers)
      await pipeline(
        fs.createReadStream(path, { highWaterMark: MiB }),
        archive.entry({ name: blobPath(digest), size }),
      );
    archive.finalize();
  }
  await Promise.all([fill(), pipeline(archive, fs.createWriteStream(output))]);
}
