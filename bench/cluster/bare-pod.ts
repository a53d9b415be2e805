import { once } from 'node:events';
import { createInterface } from 'node:readline';
import type { Kubernetes } from '#test-cluster';
import { until } from '#test-server';
import { randomHex } from '../../src/core/ids.ts';
import { timed } from '../sampling.ts';
import { expectSame } from '../side.ts';

const PODS = '/api/v1/namespaces/default/pods';
/** The command is the pod's own, which spares it an exec. */
const COMMAND = ['bash', '-l', '-c', 'node -v; trap exit TERM; sleep 600 & wait'];

/** From the call that creates a pod, whose image the nodes have, to the output of `node -v` in it. */
export async function timeBarePod({ api, open }: Kubernetes, image: string): Promise<number> {
  const name = `bare-${randomHex(8)}`;
  const containers = [{ name: 'main', image, imagePullPolicy: 'Never', command: COMMAND }];
  const changes = await open('GET', `${PODS}?watch=true&timeoutSeconds=60&fieldSelector=metadata.name=${name}`);
  /** The kubelet may say that a pod runs a moment before it will give its log. */
  async function firstOutput(): Promise<string> {
    const log = await open('GET', `${PODS}/${name}/log?follow=true`);
    const [text] = log.statusCode === 200 ? await once(log, 'data') : [''];
    log.destroy();
    return String(text);
  }
  let printed = '';
  const elapsedMs = await timed(async () => {
    await api('POST', PODS, { metadata: { name }, spec: { containers, automountServiceAccountToken: false } });
    for await (const line of createInterface({ input: changes }))
      if (JSON.parse(line).object.status.phase === 'Running') break;
    printed = await until(firstOutput, "the pod's log");
  });
  changes.destroy();
  expectSame('a bare pod', printed, `${process.version}\n`);
  await api('DELETE', `${PODS}/${name}`);
  await until(async () => (await open('GET', `${PODS}/${name}`)).resume().statusCode === 404, 'the pod to go', 60_000);
  return elapsedMs;
}
