import { createHash } from 'node:crypto';
import { existsSync, readFileSync } from 'node:fs';
import { writeArchive } from '../../../scripts/image/archive.ts';
import { startMachine } from '../../support/machine/machine.ts';
import { until } from '../../support/server.ts';
import { addressOf, CONTROL_PLANE, networkOf, PODS, plugIn, podsOf } from './network.ts';
import { IMAGE_ARCHIVE, KUBERNETES, succeeds } from './programs.ts';

const PAUSE = 'localhost/pause:1';

/** Its images are under the node's /var/lib, and so in memory. */
const containerdConfig = (dir) => `version = 2
grpc.address = "${dir}/containerd.sock"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "${PAUSE}"
restrict_oom_score_adj = true
disable_apparmor = true
disable_hugetlb_controller = true
cni.bin_dir = "${KUBERNETES}/lib/cni"
`;

const kubeletConfig = (dir) => ({
  ...{ apiVersion: 'kubelet.config.k8s.io/v1beta1', kind: 'KubeletConfiguration' },
  containerRuntimeEndpoint: `unix://${dir}/containerd.sock`,
  authentication: { x509: { clientCAFile: `${dir}/../api.crt` }, webhook: { enabled: false } },
  authorization: { mode: 'AlwaysAllow' },
  ...{ cgroupDriver: 'cgroupfs', failCgroupV1: false, failSwapOn: false, protectKernelDefaults: true, oomScoreAdj: 0 },
  ...{ clusterDNS: [CONTROL_PLANE], clusterDomain: 'cluster.local', resolvConf: '', makeIPTablesUtilChains: false },
  ...{ imageGCHighThresholdPercent: 100, evictionHard: { 'memory.available': '100Mi' } },
  // So the node is soon ready, and a container that was killed is soon back.
  ...{ nodeStatusUpdateFrequency: '1s', crashLoopBackOff: { maxContainerRestartPeriod: '1s' } },
  featureGates: { KubeletCrashLoopBackOffMax: true },
});

const proxyConfig = (dir) => ({
  ...{ apiVersion: 'kubeproxy.config.k8s.io/v1alpha1', kind: 'KubeProxyConfiguration' },
  ...{ mode: 'nftables', clusterCIDR: PODS, oomScoreAdj: 0, clientConnection: { kubeconfig: `${dir}/../kubeconfig` } },
  conntrack: { maxPerCore: 0, tcpEstablishedTimeout: '0s', tcpCloseWaitTimeout: '0s' },
});

/** Routed and not bridged, so that Services need no filtering on bridges. */
const podNetwork = (number) => ({
  ...{ cniVersion: '0.4.0', name: 'pods' },
  plugins: [{ type: 'ptp', ipam: { type: 'host-local', subnet: podsOf(number), routes: [{ dst: '10.0.0.0/8' }] } }],
});

/** What holds a pod's namespaces: the host's `sleep`. Gives the archive's path. */
export async function makePauseImage(dir) {
  const libraries = (await succeeds(['ldd', '/usr/bin/sleep'])).match(/\/\S+/g);
  const [path, output] = [`${dir}/pause-layer.tar`, `${dir}/pause.tar`];
  await succeeds(['tar', '--create', '--dereference', `--file=${path}`, '/usr/bin/sleep', ...libraries]);
  const bytes = readFileSync(path);
  const layer = { path, size: bytes.length, digest: `sha256:${createHash('sha256').update(bytes).digest('hex')}` };
  await writeArchive({ name: PAUSE, output, layers: [layer], runs: { Entrypoint: ['/usr/bin/sleep', 'infinity'] } });
  return output;
}

/** Resolves once it has the images. Its kubelet starts when the API server is up. */
export async function startNode(clusterDir, number, pauseArchive, defer) {
  const dir = `${clusterDir}/node${number}`;
  const files = {
    // The node may not see the checkout.
    'node.sh': readFileSync(`${import.meta.dirname}/node.sh`, 'utf8'),
    address: addressOf(number),
    network: networkOf(number),
    'containerd.toml': containerdConfig(dir),
    'kubelet.json': JSON.stringify(kubeletConfig(dir)),
    'kube-proxy.json': JSON.stringify(proxyConfig(dir)),
    'pods.conflist': JSON.stringify(podNetwork(number)),
  };
  const command = ['tini', '--', 'sh', `${dir}/node.sh`, dir, KUBERNETES, String(number)];
  const { holder, log, destroy } = startMachine(dir, files, command);
  defer(destroy);
  const appears = (name) =>
    until(
      () => {
        if (holder.exitCode !== null) throw new Error(`node${number} ended: ${log().slice(-4000)}`);
        return existsSync(`${dir}/${name}`);
      },
      `${name} in node${number}`,
      60_000,
    );
  const inside = (words, options) => {
    const namespaces = [`--target=${holder.pid}`, '--mount', '--net', `--pid=/proc/${holder.pid}/ns/pid_for_children`];
    return succeeds(['nsenter', ...namespaces, ...words], options);
  };
  const ctr = (...words) => inside(['ctr', `--address=${dir}/containerd.sock`, '--namespace=k8s.io', ...words]);
  await appears('booted');
  plugIn(number, holder.pid);
  await appears('containerd.sock');
  for (const archive of [pauseArchive, IMAGE_ARCHIVE]) await ctr('images', 'import', archive);
  // Once unpacked, the large layers would only take memory.
  await ctr('content', 'remove', ...(await ctr('content', 'list')).match(/^sha256:\w+(?=\s+[\d.]+\s?[MG]B)/gm));
  return { name: `node${number}`, dir, inside };
}
