import { randomBytes } from 'node:crypto';
import { FrameDecoder } from '../../src/core/frames.ts';
import { planDockerfile } from '../../src/dockerfile/dockerfile.ts';
import { digestOf, HERE, tarOf } from './oci-image.ts';
import { run } from './server.ts';

export const newMarker = () => `marker-${randomBytes(8).toString('hex')}`;

export async function keyOf(server, body) {
  return (await server.api('POST', '/stockade/v1/keys', { body: { name: 'test', role: 'runner', ...body } })).body;
}

export function upload(server, hash, body, key = server.key) {
  const init = { method: 'PUT', headers: { 'X-API-Key': key }, body, duplex: 'half' };
  return fetch(`${server.url}/stockade/v1/uploads/${hash}`, init);
}

/**
 * Builds a Dockerfile through the admin API, with `files` as its context. What it gives fills as the frames come, and
 * its `ended` resolves to it at the end.
 */
export function startBuild(server, dockerfile, { files, buildArgs, key = server.key, signal, ...request } = {}) {
  const seen = { steps: [], notes: [], output: '' };
  const follow = async () => {
    const tar = files && (await tarOf(files));
    const hash = tar && digestOf(tar).slice('sha256:'.length);
    if (tar) await upload(server, hash, tar, key);
    const select = ({ patterns }) => ({ type: 'upload', upload: hash, paths: patterns });
    const { plan } = planDockerfile(dockerfile, { file: 'Dockerfile', ...HERE, buildArgs, select });
    const body = JSON.stringify({ plan, ...request });
    const response = await fetch(`${server.url}/stockade/v1/builds`, {
      method: 'POST',
      headers: { 'X-API-Key': key },
      body,
      signal,
    });
    if (!response.ok) return Object.assign(seen, { status: response.status, error: await response.json() });
    const decoder = new FrameDecoder();
    for await (const chunk of response.body) {
      for (const { kind, bytes, value } of decoder.push(Buffer.from(chunk))) {
        if (bytes) seen.output += bytes;
        else if (kind !== 'message') seen[kind] = value;
        else if (value.type === 'step') seen.steps.push(value);
        else seen.notes.push(value.message);
      }
    }
    return seen;
  };
  return Object.assign(seen, { ended: follow() });
}

export const attemptBuild = (...args) => startBuild(...args).ended;

export async function build(...args) {
  const seen = await attemptBuild(...args);
  if (seen.error) throw new Error([seen.error.message, ...seen.notes].join('\n'));
  return seen;
}

/** The files of the server's, and of root's for it, that hold the text. */
export async function filesWith(server, text) {
  const places = [server.dataDir, `/var/lib/stockade/stores/${server.instance}`];
  return (await run('python3', ['-c', SEARCH, text, ...places])).stdout.split('\n').filter(Boolean);
}

/** It passes over holes, which most of a layer is. */
const SEARCH = `
import os, sys
for top in sys.argv[2:]:
  for directory, _, names in os.walk(top):
    for path in filter(os.path.isfile, (f'{directory}/{name}' for name in names)):
      try:
        with open(path, 'rb', 0) as file:
          end = 0
          while True:
            start = file.seek(end, os.SEEK_DATA); end = file.seek(start, os.SEEK_HOLE)
            if sys.argv[1].encode() in os.pread(file.fileno(), end - start, start): print(path); break
      except OSError: pass
`;
