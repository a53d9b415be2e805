import { useUpstream } from './upstream.ts';

/**
 * A registry on loopback, for as long as the test file. With `login`, as `user:password`, it wants Basic auth.
 * Its `intercept` may be set to a function of the response and the request, which returns true if it has answered.
 */
export async function useRegistry({ login, name, ...listening } = {}) {
  const stored = new Map();
  const answer = (response, request) => {
    if (registry.intercept?.(response, request)) return;
    if (login && request.headers.authorization !== `Basic ${btoa(login)}`) {
      return response.writeHead(401, { 'WWW-Authenticate': 'Basic realm="test"' }).end();
    }
    const [, repository, part] = /^\/v2\/(.*)\/(?:manifests|blobs)\/([^/]*)$/.exec(request.url) ?? [];
    const { bytes, digest } = stored.get(`${repository} ${part}`) ?? {};
    if (!bytes) return response.writeHead(404).end();
    const from = Number(/^bytes=(\d+)-$/.exec(request.headers.range)?.[1] ?? 0);
    response.writeHead(from ? 206 : 200, { 'Docker-Content-Digest': digest, 'Content-Length': bytes.length - from });
    response.end(request.method === 'HEAD' ? undefined : bytes.subarray(from));
  };
  const registry = await useUpstream({ ...listening, answer });
  registry.name = name ? `${name}:${registry.port}` : registry.via;
  return Object.assign(registry, {
    /** The lines of stockade.yaml that open it. */
    config: `images: { hosts: { "${registry.name}": { plainHttp: ${!listening.tls} } } }`,
    /** Gives the image's reference. */
    push(path, image) {
      const [repository, tag = 'latest'] = path.split(':');
      for (const [digest, bytes] of image.blobs) stored.set(`${repository} ${digest}`, { bytes, digest });
      stored.set(`${repository} ${tag}`, stored.get(`${repository} ${image.digest}`));
      return `${registry.name}/${path}`;
    },
  });
}
