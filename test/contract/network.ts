import { createHash, randomBytes } from 'node:crypto';
import { beforeAll, expect, test } from 'vitest';
import { auditOf, output } from '../support/fixtures.ts';
import { attempt, until } from '../support/server.ts';
import { useSandbox } from './shared-sandbox.ts';

export function networkContract({ server, upstream, sized }) {
  const value = randomBytes(16).toString('hex');
  beforeAll(() => server.cli(['secrets', 'set', 'token', '--host', 'site.test'], { input: value }));
  const shared = useSandbox(server, { policy: 'gated' });

  test('a request gets its secret outside, and is on record', async () => {
    const sandbox = shared();
    expect(await output(sandbox, 'curl -sS https://site.test/a')).toBe('ok');
    expect(upstream.received.at(-1).headers.authorization).toBe(`Bearer ${value}`);
    const entries = await auditOf(server, `sandbox=${sandbox.sandboxId}&type=network.allow`);
    expect(entries.map(({ details }) => details.path)).toContain('/a');
  });

  test('what the policy does not allow is denied, by name and by method', async () => {
    const before = upstream.received.length;
    const script = 'getent hosts other.test; curl -s -o /dev/null -w %{http_code} -X PUT https://site.test/';
    expect([await output(shared(), script), upstream.received.length]).toEqual(['403', before]);
  });

  test('a request waits for its approval', async () => {
    const sandbox = shared();
    const before = upstream.received.length;
    const answered = output(sandbox, 'curl -sS -d exactly https://site.test/b');
    const { id } = await until(async () => (await server.api('GET', '/stockade/v1/approvals')).body[0], 'the question');
    expect(upstream.received.length).toBe(before);
    await server.api('POST', `/stockade/v1/approvals/${id}/approve`, { body: {} });
    expect([await answered, String(upstream.received.at(-1).body)]).toEqual(['ok', 'exactly']);
  });

  test('an update of the rules holds at once', async () => {
    const sandbox = shared();
    await output(sandbox, 'getent hosts site.test');
    await sandbox.updateNetwork({ denyOut: ['0.0.0.0/0'] });
    expect((await attempt(sandbox, 'curl -sS https://site.test/')).stderr).toContain('Could not resolve');
  });

  test('a port inside can be reached, and carries bulk both ways at once', async () => {
    const sandbox = shared();
    await sandbox.commands.run(`node -e 'http.createServer((asked, reply) => asked.pipe(reply)).listen(3000)'`, {
      background: true,
    });
    const headers = {
      'E2b-Sandbox-Id': sandbox.sandboxId,
      'E2b-Sandbox-Port': '3000',
      'e2b-traffic-access-token': sandbox.trafficAccessToken,
    };
    await until(async () => (await fetch(server.url, { headers })).ok, 'the server', sized(20_000, 60_000));
    for (let count = 0; count < 20; count++) await (await fetch(server.url, { headers })).text();
    expect(server.log).not.toContain('Warning');
    const body = randomBytes(sized(20e6, 4e6));
    const reply = await fetch(server.url, { method: 'POST', headers, body });
    const sum = (bytes) => createHash('sha256').update(Buffer.from(bytes)).digest('hex');
    expect([reply.status, sum(await reply.arrayBuffer())]).toEqual([200, sum(body)]);
  });
}
