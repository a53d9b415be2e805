import { mkdtempSync } from 'node:fs';
import { removeAtEnd } from '../../support/machine/machine.ts';
import { until } from '../../support/server.ts';
import { startControlPlane } from './control-plane.ts';
import { makeNetwork, NODES } from './network.ts';
import { makePauseImage, startNode } from './nodes.ts';
import { KUBERNETES, succeeds } from './programs.ts';

/** Like `Promise.all`, but leaves nothing in flight when it fails. */
export async function together(tasks) {
  await Promise.allSettled(tasks);
  return Promise.all(tasks);
}

/** A real cluster of two nodes, which have the image. `defer` gets what undoes it, to be run last first. */
export async function startKubernetes(defer) {
  // A worker's disks need a real filesystem, which /tmp may not be.
  const dir = mkdtempSync('/var/tmp/stockade-cluster-');
  defer(removeAtEnd(dir));
  defer(makeNetwork());
  const pause = await makePauseImage(dir);
  const [client, ...nodes] = await together([
    startControlPlane(dir, defer),
    ...NODES.map((number) => startNode(dir, number, pause, defer)),
  ]);
  const isReady = ({ spec, status }) => !spec.taints && status.conditions;
  const readyNodes = async () => (await client.api('GET', '/api/v1/nodes')).items.filter(isReady);
  await until(async () => (await readyNodes()).length === nodes.length, 'the nodes', 120_000);
  const tool = (name) => (args, input) =>
    succeeds([`${KUBERNETES}/bin/${name}`, ...args], { env: { KUBECONFIG: `${dir}/kubeconfig`, HOME: dir }, input });
  return { dir, nodes, ...client, kubectl: tool('kubectl'), helm: tool('helm') };
}
