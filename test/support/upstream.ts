import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { createServer } from 'node:http';
import { createSecureServer } from 'node:http2';
import { tmpdir } from 'node:os';
import { buffer } from 'node:stream/consumers';
import { afterAll } from 'vitest';

/** A CA that lasts as long as the test file. Name its `path` in the config's `trust`. */
export function useAuthority() {
  const dir = mkdtempSync(`${tmpdir()}/stockade-test-`);
  afterAll(() => rmSync(dir, { recursive: true }));
  const make = (name, ...more) => {
    const key = ['-newkey', 'ec', '-pkeyopt', 'ec_paramgen_curve:P-256', '-nodes', '-keyout', `${name}.key`];
    const args = ['req', '-x509', ...key, '-out', `${name}.pem`, '-subj', `/CN=test ${name}`, ...more];
    execFileSync('openssl', args, { cwd: dir, stdio: 'pipe' });
    const [keyPath, certPath] = [`${dir}/${name}.key`, `${dir}/${name}.pem`];
    return { keyPath, certPath, key: readFileSync(keyPath, 'utf8'), cert: readFileSync(certPath, 'utf8') };
  };
  const { certPath: path, cert: pem } = make('ca', '-addext', 'keyUsage=critical,keyCertSign');
  let issued = 0;
  const issue = (...hosts) => {
    const names = hosts.map((host) => `${/^[\d.]+$|:/.test(host) ? 'IP' : 'DNS'}:${host}`);
    const extensions = ['-addext', `subjectAltName=${names}`, '-addext', 'basicConstraints=CA:FALSE'];
    return make(`leaf${++issued}`, '-CA', 'ca.pem', '-CAkey', 'ca.key', ...extensions);
  };
  return { path, pem, issue };
}

/** Has any server listen on loopback until the test file ends. Call it at the top of the file, with `await`. */
export async function useListener(server, host = '127.0.0.1', port = 0) {
  const sockets = new Set();
  const mock = { server, connections: 0, open: sockets };
  server.on('connection', (socket) => {
    mock.connections++;
    sockets.add(socket.on('error', () => {}).once('close', () => sockets.delete(socket)));
  });
  afterAll(() => {
    server.close();
    for (const socket of sockets) socket.destroy();
  });
  await once(server.listen(port, host), 'listening');
  return Object.assign(mock, { port: server.address().port, via: `${host}:${server.address().port}` });
}

/**
 * A web server that keeps what it receives in `received`. With `tls`, a key and certificate, it speaks HTTP/2 too.
 * `answer` gets the response and what was received. Name the result's `via` in a rule.
 */
export async function useUpstream({ tls, answer = (response) => response.end('ok'), host, port } = {}) {
  const received = [];
  const handle = async (request, response) => {
    const body = await buffer(request).catch(() => undefined);
    const { method, url, headers, rawHeaders, httpVersion, trailers } = request;
    received.push({ method, url, headers, rawHeaders, httpVersion, trailers, body });
    if (body) answer(response, received.at(-1));
  };
  const server = tls ? createSecureServer({ ...tls, allowHTTP1: true }, handle) : createServer(handle);
  return Object.assign(await useListener(server, host, port), { received });
}
