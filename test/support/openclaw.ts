import { createReadStream, readFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { useUpstream } from './upstream.ts';

/** `test/heavy/ecosystem/fetch-openclaw` fills it. */
export const CACHE = '/var/cache/stockade-test/openclaw';

/** A registry that has what npm downloaded when it installed OpenClaw on the host. */
export async function useCachedRegistry() {
  const cacache = createRequire(`${CACHE}/node/lib/node_modules/npm/`)('cacache');
  const entries = Object.values(await cacache.ls(`${CACHE}/npm/_cacache`)).filter(({ metadata }) => metadata?.url);
  const own = entries.find(({ metadata }) => metadata.url.endsWith('/openclaw'));
  const root = own.metadata.url.slice(0, -'/openclaw'.length);
  const paths = new Map(entries.map(({ metadata, path }) => [metadata.url.slice(root.length), path]));
  const answer = (response, { url, headers }) => {
    const path = paths.get(url);
    if (!path) return response.writeHead(404).end();
    if (url.endsWith('.tgz')) return createReadStream(path).pipe(response);
    response.setHeader('Content-Type', 'application/json');
    response.end(readFileSync(path, 'utf8').replaceAll(root, `http://${headers.host}`));
  };
  return useUpstream({ answer });
}
