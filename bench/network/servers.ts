// The servers that stand beside the gate. Their ports can be fixed, since the network namespace is the benchmark's own.
import { spawn } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { connect } from 'node:net';
import { until } from '#test-server';
import { execute } from '../program.ts';
import type { Defer } from '../scope.ts';

export const LOOPBACK = '127.0.0.1';
export const HOSTS = { whole: 'whole.test', inspected: 'inspected.test' };
export const PORTS = { http: 80, https: 443, mitmproxy: 8080, squid: 3128, squidTls: 3129 };

export interface Upstream {
  /** What is put here is served under /files/. */
  dir: string;
  /** It is signed by itself, and so is its own CA. */
  certificate: string;
  key: string;
  /** What paths under /secret/ demand as a bearer token. */
  secret: string;
}

function isListening(port: number): Promise<boolean> {
  const socket = connect(port, LOOPBACK);
  return once(socket, 'connect')
    .then(
      () => true,
      () => false,
    )
    .finally(() => socket.destroy());
}

async function serve(program: string, args: string[], port: number, defer: Defer): Promise<void> {
  const child = spawn(program, args, { stdio: ['ignore', 'pipe', 'pipe'] });
  let said = '';
  for (const stream of [child.stdout, child.stderr]) stream.on('data', (text) => (said += text));
  const exited = once(child, 'exit');
  defer(() => child.kill() && exited);
  const isUp = (): Promise<boolean> => {
    if (child.exitCode !== null || child.signalCode !== null) throw new Error(`${program} ended: ${said}`);
    return isListening(port);
  };
  await until(isUp, `${program} to listen`, 60_000);
}

/** nginx, so that the direct side is not held back by its server. */
export async function startUpstream(scratch: string, defer: Defer): Promise<Upstream> {
  const dir = mkdtempSync(`${scratch}/upstream-`);
  defer(() => rmSync(dir, { recursive: true }));
  const [certificate, key, secret] = [`${dir}/certificate.pem`, `${dir}/key.pem`, randomUUID()];
  const names = ['localhost', ...Object.values(HOSTS)].map((name) => `DNS:${name}`);
  await execute('openssl', [
    ...['req', '-x509', '-newkey', 'ec', '-pkeyopt', 'ec_paramgen_curve:P-256', '-nodes', '-subj', '/CN=upstream'],
    ...['-addext', `subjectAltName=${names},IP:${LOOPBACK}`, '-keyout', key, '-out', certificate],
  ]);
  const config = `daemon off; master_process off; user root; pid ${dir}/pid; events {}
    http {
      ${['client_body', 'proxy', 'fastcgi', 'uwsgi', 'scgi'].map((kind) => `${kind}_temp_path ${dir};`).join(' ')}
      access_log off; sendfile on; keepalive_requests 1000000;
      ssl_protocols TLSv1.3; ssl_buffer_size 256k; output_buffers 2 256k;
      # Debian's Squid takes a session ticket from its peer for a failed read.
      ssl_conf_command NumTickets 0;
      ssl_certificate ${certificate}; ssl_certificate_key ${key};
      server {
        listen ${LOOPBACK}:${PORTS.http}; listen ${LOOPBACK}:${PORTS.https} ssl;
        location /small/ { return 200 $uri; }
        location /secret/ { if ($http_authorization != "Bearer ${secret}") { return 401; } return 200 $uri; }
        location /files/ { alias ${dir}/; }
      }
    }`;
  writeFileSync(`${dir}/nginx.conf`, config);
  await serve('nginx', ['-e', 'stderr', '-c', `${dir}/nginx.conf`], PORTS.https, defer);
  return { dir, certificate, key, secret };
}

/** Adds the secret with a built-in option, which costs less than a script. Gives the certificate of its CA. */
export async function startMitmproxy({ dir, certificate, secret }: Upstream, defer: Defer): Promise<string> {
  const args = [
    ...['--quiet', '--listen-host', LOOPBACK, '--listen-port', String(PORTS.mitmproxy)],
    ...[
      '--mode',
      `reverse:https://${LOOPBACK}:${PORTS.https}`,
      '--modify-headers',
      `/~q/Authorization/Bearer ${secret}`,
    ],
    ...['--set', `confdir=${dir}`, '--set', `ssl_verify_upstream_trusted_ca=${certificate}`],
  ];
  await serve('mitmdump', args, PORTS.mitmproxy, defer);
  return readFileSync(`${dir}/mitmproxy-ca-cert.pem`, 'utf8');
}

/** Debian's build cannot open a CONNECT, so its second port decrypts and encrypts again as a reverse proxy. */
export async function startSquid({ dir, certificate, key }: Upstream, defer: Defer): Promise<void> {
  const config = `http_port ${LOOPBACK}:${PORTS.squid}
    https_port ${LOOPBACK}:${PORTS.squidTls} accel name=opened tls-cert=${certificate} tls-key=${key}
    cache_peer ${LOOPBACK} parent ${PORTS.https} 0 name=up originserver no-query no-digest no-netdb-exchange tls tls-cafile=${certificate}
    acl opened myportname opened
    cache_peer_access up allow opened
    cache_peer_access up deny all
    never_direct allow opened
    http_access allow all
    cache deny all
    access_log none
    cache_log /dev/null
    pid_filename none
    netdb_filename none
    pinger_enable off
    dns_nameservers ${LOOPBACK}
    visible_hostname bench
    shutdown_lifetime 0 seconds
  `;
  writeFileSync(`${dir}/squid.conf`, config);
  // The name keeps its shared memory apart from that of any other Squid on the host.
  await serve('squid', ['-N', '-n', `bench${process.pid}`, '-f', `${dir}/squid.conf`], PORTS.squidTls, defer);
}
