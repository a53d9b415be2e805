import { get } from 'node:http';
import { Sandbox } from 'e2b';
import { expect, onTestFinished, test } from 'vitest';
import { sandboxOn } from '../../support/fixtures.ts';
import { withTraces } from './moves.ts';
import { NAMESPACES } from './release.ts';

export function upgradeTests(release) {
  test('an upgrade rolls every pod, keeps the keys and loses nothing, and the API answers throughout', async () => {
    const secrets = async () => {
      const { items } = await release.kubernetes.api('GET', `/api/v1/namespaces/${NAMESPACES.replica}/secrets`);
      return items.filter(({ immutable }) => immutable).map(({ data }) => data);
    };
    const [before, pods] = [await secrets(), [...release.replicas, ...release.workers]];
    const [kernel, container, paused] = await Promise.all(
      ['kernel', 'default', 'kernel'].map((policy) => withTraces(release, policy)),
    );
    await paused.sandbox.pause();
    const answers = [];
    // Each on a new connection, since any server may close an idle one just as a request sets out on it.
    const ask = () =>
      new Promise((resolve) => {
        const options = { agent: false, headers: { 'X-API-Key': release.key } };
        const asked = get(`${release.url}/sandboxes/${kernel.id}`, options, (reply) =>
          resolve(reply.resume().statusCode),
        );
        asked.on('error', ({ message }) => resolve(`${new Date().toISOString()} ${message}`));
      });
    const timer = setInterval(() => answers.push(ask()), 200);
    onTestFinished(() => clearInterval(timer));

    release.values.config.policies.added = {};
    release.values.workers.host = { maxSandboxes: 100 };
    await release.helm('upgrade');
    await release.start(pods);
    clearInterval(timer);

    expect(new Set(await Promise.all(answers))).toEqual(new Set([200]));
    expect([before.length, await secrets()]).toEqual([2, before]);
    await Sandbox.connect(paused.id, release.sdk);
    // A container's memory cannot be moved, so one that outlasts the drain goes on from its files.
    const states = await Promise.all([kernel, paused, container].map(({ state }) => state()));
    expect(states).toEqual(['kept\n1\n', 'kept\n1\n', 'kept\n0\n']);
    await sandboxOn(release, { policy: 'added' });
    expect((await release.api('POST', '/stockade/v1/audit/verify', { body: {} })).body).toMatchObject({ ok: true });
  });
}
