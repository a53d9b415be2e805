import { generateKeyPairSync, randomBytes } from 'node:crypto';
import { mkdtempSync, readFileSync, writeFileSync } from 'node:fs';
import { Agent, request } from 'node:https';
import { json } from 'node:stream/consumers';
import { removeAtEnd } from '../../support/machine/machine.ts';
import { CONTROL_PLANE, SERVICES } from './network.ts';
import { KUBERNETES, startDaemon, succeeds } from './programs.ts';

const SERVER = `https://${CONTROL_PLANE}:6443`;
const ETCD = 'http://127.0.0.1:2379';

/** One certificate is the API server's, its CA, and its identity before the kubelets. One token serves all its clients. */
async function writeCredentials(dir) {
  const key = ['-newkey', 'ec', '-pkeyopt', 'ec_paramgen_curve:P-256', '-nodes', '-keyout', 'api.key'];
  const names = ['-subj', '/CN=kubernetes', '-addext', `subjectAltName=IP:${CONTROL_PLANE},IP:${SERVICES.kubernetes}`];
  await succeeds(['openssl', 'req', '-x509', ...key, '-out', 'api.crt', ...names], { cwd: dir });
  const { privateKey } = generateKeyPairSync('ec', { namedCurve: 'P-256' });
  writeFileSync(`${dir}/accounts.key`, privateKey.export({ type: 'sec1', format: 'pem' }));
  const token = randomBytes(16).toString('hex');
  writeFileSync(`${dir}/tokens.csv`, `${token},admin,admin,system:masters\n`);
  const kubeconfig = {
    ...{ apiVersion: 'v1', kind: 'Config', 'current-context': 'test' },
    clusters: [{ name: 'test', cluster: { server: SERVER, 'certificate-authority': `${dir}/api.crt` } }],
    users: [{ name: 'test', user: { token } }],
    contexts: [{ name: 'test', context: { cluster: 'test', user: 'test' } }],
  };
  writeFileSync(`${dir}/kubeconfig`, JSON.stringify(kubeconfig), { mode: 0o600 });
  return token;
}

function clientOf(token, agent) {
  const open = (method, path, body) =>
    new Promise((resolve, reject) => {
      const headers = { Authorization: `Bearer ${token}`, 'Content-Type': 'application/json' };
      request(SERVER + path, { method, agent, headers }, resolve)
        .on('error', reject)
        .end(JSON.stringify(body));
    });
  async function api(method, path, body) {
    const response = await open(method, path, body);
    const reply = await json(response);
    if (response.statusCode >= 300) throw new Error(`${method} ${path}: ${reply.message}`);
    return reply;
  }
  return { open, api };
}

const flags = (values) => Object.entries(values).map(([name, value]) => `--${name}=${value}`);

/** etcd, the API server with RBAC and Pod Security admission, the controllers, the scheduler and cluster DNS. */
export async function startControlPlane(dir, defer) {
  const token = await writeCredentials(dir);
  const agent = new Agent({ keepAlive: true, ca: readFileSync(`${dir}/api.crt`) });
  defer(() => agent.destroy());
  const client = clientOf(token, agent);
  const start = (name, values) => startDaemon(dir, defer, [`${KUBERNETES}/bin/${name}`, ...flags(values)]);

  // In memory, or each of its writes would wait for those of the nodes' images.
  const data = mkdtempSync('/dev/shm/stockade-etcd-');
  defer(removeAtEnd(data));
  const etcd = start('etcd', { 'listen-client-urls': ETCD, 'advertise-client-urls': ETCD, 'data-dir': data });
  await etcd.waitUntil(async () => (await fetch(`${ETCD}/health`)).ok);
  const apiServer = start('kube-apiserver', {
    ...{ 'etcd-servers': ETCD, 'bind-address': CONTROL_PLANE, 'advertise-address': CONTROL_PLANE },
    ...{ 'tls-cert-file': 'api.crt', 'tls-private-key-file': 'api.key', 'token-auth-file': 'tokens.csv' },
    ...{ 'kubelet-client-certificate': 'api.crt', 'kubelet-client-key': 'api.key' },
    ...{ 'service-account-key-file': 'accounts.key', 'service-account-signing-key-file': 'accounts.key' },
    ...{ 'service-account-issuer': SERVER, 'service-cluster-ip-range': SERVICES.range },
    ...{ 'authorization-mode': 'RBAC', 'allow-privileged': true, 'kubelet-preferred-address-types': 'InternalIP' },
  });
  await apiServer.waitUntil(async () => (await client.open('GET', '/readyz')).resume().statusCode === 200);
  writeFileSync(`${dir}/api-is-up`, '');

  const alone = { kubeconfig: 'kubeconfig', 'leader-elect': false, 'secure-port': 0 };
  start('kube-controller-manager', { ...alone, 'root-ca-file': 'api.crt', 'flex-volume-plugin-dir': 'plugins' });
  start('kube-scheduler', alone);
  const zone = ['kubernetes cluster.local {', `kubeconfig ${dir}/kubeconfig test`, '}'];
  writeFileSync(`${dir}/Corefile`, ['cluster.local {', `bind ${CONTROL_PLANE}`, ...zone, '}'].join('\n'));
  start('coredns', { conf: 'Corefile' });
  return client;
}
