import { mkdtempSync } from 'node:fs';
import { allOver } from '../../../src/core/all-over.ts';
import { removeAtEnd } from '../../support/machine/machine.ts';
import { until } from '../../support/server.ts';
import { startControlPlane } from './control-plane.ts';
import { makeNetwork, NODES } from './network.ts';
import { makePauseImage, startNode } from './nodes.ts';
import { KUBERNETES, succeeds } from './programs.ts';

/**
 * Gives a real cluster of two nodes, which have the image, and the result of `meanwhile`, which gets a scratch directory.
 * `defer` gets what undoes it all, to be run last first.
 */
export async function startKubernetes(defer, meanwhile) {
  // A worker's disks need a real filesystem, which /tmp may not be.
  const dir = mkdtempSync('/var/tmp/stockade-cluster-');
  defer(removeAtEnd(dir));
  defer(makeNetwork());
  const pause = await makePauseImage(dir);
  const [other, client, ...nodes] = await allOver([
    meanwhile(dir),
    startControlPlane(dir, defer),
    ...NODES.map((number) => startNode(dir, number, pause, defer)),
  ]);
  const isReady = ({ spec, status }) => !spec.taints && status.conditions;
  const readyNodes = async () => (await client.api('GET', '/api/v1/nodes')).items.filter(isReady);
  await until(async () => (await readyNodes()).length === nodes.length, 'the nodes', 120_000);
  const tool = (name) => (args, input) =>
    succeeds([`${KUBERNETES}/bin/${name}`, ...args], { env: { KUBECONFIG: `${dir}/kubeconfig`, HOME: dir }, input });
  return [{ dir, nodes, ...client, kubectl: tool('kubectl'), helm: tool('helm') }, other];
}
