import { describe, expect, test } from 'vitest';
import { auditOf, output, sandboxOn, useServer } from './support/fixtures.ts';
import { attempt } from './support/server.ts';

const CONFIG = `
pools: []
policies:
  granted: { storage: { quota: 1MiB } }
  everywhere: { network: [{ allow: "*:*" }], unmatched: ask }
`;
const ASK = `curl -s -o /dev/null -w '%{http_code}' -H "Authorization: Bearer \${TOKEN:-$SESSION_TOKEN}" $CONTROL_PLANE_URL/nothing`;
const status = (sandbox, TOKEN = '') => output(sandbox, ASK, { envs: { TOKEN } });

describe.each(['direct', 'socket'])('with the worker reached %s', (seam) => {
  const server = useServer({ config: CONFIG, env: { STOCKADE_SEAM: seam } });

  test('a token works only from its own sandbox, and a fork gets its own', async () => {
    const first = await sandboxOn(server, { policy: 'granted' });
    const [second] = await first.fork();
    const token = await output(first, 'printf %s $SESSION_TOKEN');
    expect(await output(second, 'echo $SESSION_ID')).toBe(`${second.sandboxId}\n`);
    expect([await status(first, token), await status(second, token), await status(second)]).toEqual([
      '404',
      '401',
      '404',
    ]);
    expect((await server.api('GET', '/sandboxes', { key: token })).status).toBe(401);
    const refusals = await auditOf(server, `sandbox=${second.sandboxId}&type=broker.deny`);
    expect(refusals.map(({ details }) => details.code)).toContain('unauthenticated');
    expect(JSON.stringify(await auditOf(server)).includes(token)).toBe(false);
  });

  test('a sandbox whose policy grants nothing of the broker has no values, and cannot reach it', async () => {
    const sandbox = await sandboxOn(server, { policy: 'everywhere' });
    expect(await output(sandbox, 'env | grep -cE "SESSION|CONTROL_PLANE|API_KEY"; true')).toBe('0\n');
    expect((await attempt(sandbox, 'curl -s http://stockade.internal/')).exitCode).toBe(6);
    expect((await auditOf(server, `sandbox=${sandbox.sandboxId}&type=network.deny`))[0].message).toContain(
      'has no session',
    );
  });

  test('the broker is there again after a pause and a restart, and has no other port', async () => {
    const sandbox = await sandboxOn(server, { policy: 'granted' });
    await sandbox.pause({ keepMemory: false });
    await server.signal('SIGKILL');
    await server.start();
    await sandbox.connect();
    expect(await status(sandbox)).toBe('404');
    expect((await attempt(sandbox, 'curl -s $CONTROL_PLANE_URL:81')).exitCode).not.toBe(0);
  });
});
