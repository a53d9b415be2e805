import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { createReadStream, rmSync, statSync } from 'node:fs';
import { createServer, type IncomingMessage, type ServerResponse } from 'node:http';
import type { AddressInfo } from 'node:net';
import { pipeline } from 'node:stream/promises';
import { findMirrors } from '../../../src/setup/debian-mirror.ts';
import { run } from '../../support/server.ts';

const HOST = 'mirror.test';

export interface PrivateMirror {
  /** The passwords of the proxy and of the mirror both hold this. */
  marker: string;
  /** Files for /etc/apt, by their paths in it. */
  aptFiles: Record<string, string>;
  close(): void;
}

const basic = (login: string): string => `Basic ${Buffer.from(login).toString('base64')}`;

/**
 * A company's proxy on loopback, and its Debian mirror behind that, each with a password. Nothing is served without
 * both, so a build that succeeds has used them. The files come from the host's own mirror, through apt.
 */
export async function startMirror(scratch: string): Promise<PrivateMirror> {
  const upstreams: Record<string, string | undefined> = { ...(await findMirrors()) };
  if (!upstreams.main) throw new Error("This suite needs a Debian host: apt's settings name no Debian mirror");
  const marker = `marker${randomBytes(12).toString('hex')}`;
  const [proxyLogin, mirrorLogin] = [`proxy:${marker}p`, `reader:${marker}m`];
  let downloads = 0;

  const serve = async ({ url = '', headers }: IncomingMessage, response: ServerResponse): Promise<unknown> => {
    const refuse = (status: number) => response.writeHead(status, { 'Content-Length': 0 }).end();
    if (headers['proxy-authorization'] !== basic(proxyLogin)) return refuse(407);
    if (headers.authorization !== basic(mirrorLogin)) return refuse(401);
    const { host, pathname } = new URL(url);
    const [, archive = '', path] = /^\/(\w+)\/+((?:dists|pool)\/.+)$/.exec(pathname) ?? [];
    const upstream = upstreams[archive];
    if (host !== HOST || !upstream) return refuse(404);
    const file = `${scratch}/download-${downloads++}`;
    try {
      const download = [
        '-o',
        'APT::Sandbox::User=root',
        'download-file',
        `${upstream.replace(/\/$/, '')}/${path}`,
        file,
      ];
      if ((await run('/usr/lib/apt/apt-helper', download, { env: process.env })).status !== 0) return refuse(404);
      return await pipeline(createReadStream(file), response.writeHead(200, { 'Content-Length': statSync(file).size }));
    } finally {
      rmSync(file, { force: true });
    }
  };
  const server = createServer((request, response) => void serve(request, response).catch(() => response.destroy()));
  await once(server.listen(0, '127.0.0.1'), 'listening');

  const { port } = server.address() as AddressInfo;
  const suite = (await run('sh', ['-c', '. /etc/os-release && echo $VERSION_CODENAME'])).stdout.trim();
  const sources = [`main ${suite}`, ...(upstreams.security ? [`security ${suite}-security`] : [])];
  return {
    marker,
    aptFiles: {
      'sources.list': sources.map((source) => `deb http://${mirrorLogin}@${HOST}/${source} main\n`).join(''),
      'apt.conf': `Acquire::http::Proxy "http://${proxyLogin}@127.0.0.1:${port}";\n`,
    },
    close: () => server.close().closeAllConnections(),
  };
}
