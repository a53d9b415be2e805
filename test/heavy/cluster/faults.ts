import { setTimeout as sleep } from 'node:timers/promises';
import { afterEach, expect, onTestFinished, test } from 'vitest';
import { auditOf, sandboxOn } from '../../support/fixtures.ts';
import { until } from '../../support/server.ts';
import { untilPrinted } from '../../support/sessions.ts';
import { startAgent, ticking, watchTicks } from './agent.ts';
import { killAll, Load } from './load.ts';
import { avoiding } from './moves.ts';

export const LEASE_MS = 6000;
const SLACK_MS = 1000;

/** Drops all between a worker's pod and the replicas. Its way to other servers stays open. Gives what lets it back. */
async function cutOff(release, { node, address }) {
  const { inside } = release.kubernetes.nodes.find(({ name }) => name === node);
  const drops = `ip saddr ${address} tcp dport 7374 drop; ip daddr ${address} tcp sport 7374 drop;`;
  await inside(['nft', `table ip cut { chain cut { type filter hook prerouting priority -300; ${drops} }; }`]);
  const letBack = () => inside(['nft', 'table ip cut; delete table ip cut']);
  onTestFinished(letBack);
  return letBack;
}

export function faultTests(release, { provider, upstream }) {
  afterEach(() => killAll(release));

  /** `fault` gets the agent and its worker's pod, and gives that pod's name if its sandboxes are to be lost. */
  async function underLoad(fault) {
    const agent = await startAgent(release, provider);
    const pod = await release.podOf(agent.first.id);
    const load = new Load(release);
    onTestFinished(() => load.stop());
    await load.progress(6);
    const { head } = (await release.api('POST', '/stockade/v1/audit/verify', { body: {} })).body;
    const servedBefore = agent.served;

    const dead = await fault({ agent, pod });
    agent.resume();
    await load.progress(4);
    await load.stop();
    await load.verify(dead);

    await untilPrinted(release, agent.session, 'refused');
    const { spent, sandbox, restarts } = await agent.describe();
    expect(agent.served).toBeGreaterThan(servedBefore);
    expect(agent.served).toBeLessThanOrEqual(agent.budget);
    expect(spent.tokens).toBeGreaterThan(servedBefore);
    if (!dead) expect({ sandbox, restarts }).toEqual({ sandbox: agent.first.id, restarts: 0 });
    const { body } = await release.api('POST', '/stockade/v1/audit/verify', { body: { heads: [head] } });
    expect(body).toMatchObject({ ok: true });
  }

  /** Waits for the session's next sandbox, which must be on another worker. */
  async function restartOf({ describe, first }, pod) {
    const next = async () => {
      const { sandbox, state, ending } = await describe();
      expect(ending).toBeUndefined();
      return state === 'running' && sandbox !== first.id && sandbox;
    };
    const id = await until(next, 'the session to restart', 40_000);
    expect(await release.workerOf(id)).not.toBe(pod.name);
    const ends = await auditOf(release, `sandbox=${first.id}&type=sandbox.end`);
    expect(ends.map(({ details }) => details.reason)).toEqual(['lost']);
    return watchTicks(id);
  }

  const lastTickMs = ({ ticks }) => ticks().at(-1).atMs;

  test('the leading replica is killed, and nothing is lost', () =>
    underLoad(async () => {
      await release.signal('SIGKILL');
      await release.start();
    }));

  test('PostgreSQL is killed and started again, and nothing is lost', () =>
    underLoad(async () => {
      await release.storage.postgres.kill();
      await sleep(1000);
      await release.storage.postgres.start();
      await release.start();
    }));

  test('a worker is killed: only its live sandboxes are lost, and its session restarts elsewhere', () =>
    underLoad(async ({ agent, pod }) => {
      const { api, kubectl } = release.kubernetes;
      await kubectl(['cordon', pod.node]);
      pod.kill();
      await api('DELETE', `/api/v1/namespaces/${pod.namespace}/pods/${pod.name}?gracePeriodSeconds=0`);
      const second = await restartOf(agent, pod).finally(() => kubectl(['uncordon', pod.node]));
      expect(lastTickMs(agent.first)).toBeLessThan(second.ticks()[0].atMs);
      await release.start([pod]);
      return pod.name;
    }));

  test('a worker that is cut off keeps policies and deadlines, and freezes its sandboxes before they restart elsewhere', () =>
    underLoad(async ({ agent, pod }) => {
      const others = release.workers.flatMap(({ name }) => (name === pod.name ? [] : name));
      const ticker = async (command) => {
        const sandbox = await sandboxOn(release, { policy: 'spender' });
        await sandbox.commands
          .run(ticking(command), { background: true, timeoutMs: 0 })
          .then((run) => run.disconnect());
        return { sandbox, ...(await watchTicks(sandbox.sandboxId)) };
      };
      const request = (method, seconds) =>
        `curl -sk -m ${seconds} -o /dev/null -w '%{http_code}' -X ${method} https://site.test/cut`;
      const [denied, brief] = await avoiding(release, others, () =>
        Promise.all([ticker(request('PUT', 0.5)), ticker()]),
      );
      await brief.sandbox.commands.run(request('GET', 20));
      await brief.sandbox.setTimeout(2000);
      const deadlineMs = Date.now() + 2000;
      const letBack = await cutOff(release, pod);
      const cutAtMs = Date.now();

      const second = await restartOf(agent, pod);
      expect(agent.first.exists()).toBe(true);
      const frozenAtMs = lastTickMs(agent.first);
      expect(frozenAtMs - cutAtMs).toBeLessThan(LEASE_MS + SLACK_MS);
      expect(frozenAtMs).toBeLessThan(second.ticks()[0].atMs);
      // Its deadline stopped it, while the lease let its neighbour run on.
      expect(lastTickMs(brief)).toBeLessThan(Math.min(deadlineMs + SLACK_MS, frozenAtMs - 500));
      expect(brief.exists()).toBe(false);
      const answers = denied.ticks().flatMap(({ atMs, said }) => (atMs > cutAtMs ? said : []));
      expect([answers.length > 0, answers.includes('200')]).toEqual([true, false]);
      expect(upstream.received.flatMap(({ url, method }) => (url === '/cut' ? method : []))).toEqual(['GET']);

      await letBack();
      await until(() => !agent.first.exists(), 'its old sandboxes to be destroyed', 40_000);
      await release.start();
      expect(lastTickMs(agent.first)).toBe(frozenAtMs);
      return pod.name;
    }));
}
