import { writeFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { auditOf, output, sandboxOn, useServer } from './support/fixtures.ts';
import { useTestHosts } from './support/outside.ts';
import { until } from './support/server.ts';
import { useAuthority, useUpstream } from './support/upstream.ts';

const address = useTestHosts()(1);
const authority = useAuthority();
const endless = (response) => response.write('first\n');
const web = await useUpstream({ host: address, answer: endless });
const tls = await useUpstream({ tls: authority.issue('site.test'), answer: endless });

const configWith = (proxies) => `
pools: []
trust: [${authority.path}]
defaultPolicy: agent
policies:
  agent:
    egressProxies: [${proxies}]
    network:
      - { allow: "${address}:${web.port}" }
      - { allow: "site.test:443", via: "${tls.via}" }
`;
const server = useServer({ config: configWith('"127.0.0.1:1"') });
const egressProxy = { address: '127.0.0.1:1' };
const rules = { 'site.test': [{ transform: { headers: { A: 'b' } } }] };

test.each([
  ['a tunnel whose host is now inspected', 'https://site.test/', { rules }],
  ['a direct connection that should now go by a proxy', `http://${web.via}/`, { egressProxy }],
])('an update closes %s', async (_, url, network) => {
  const sandbox = await sandboxOn(server);
  let isOpen = false;
  await sandbox.commands.run(`curl -sNk ${url}`, { background: true, onStdout: () => void (isOpen = true) });
  await until(() => isOpen, 'the reply');
  await sandbox.updateNetwork(network);
  await until(
    async () => (await auditOf(server, `sandbox=${sandbox.sandboxId}&type=network.close`))[0],
    'the close',
    5000,
  );
});

test('a request in HTTP/2 cannot name two hosts', async () => {
  const script = `const session = require("http2").connect("https://site.test");
session.request({ ":authority": "site.test", host: "other.test" }).on("response", (head) => process.exit(console.log(String(head[":status"]))))`;
  expect(await output(await sandboxOn(server, { network: { rules } }), `node -e '${script}'`)).toBe('400\n');
});

test('a reload that takes an egress proxy away stops the sandboxes that use it', async () => {
  const sandbox = await sandboxOn(server, { network: { egressProxy } });
  writeFileSync(server.configPath, configWith(''));
  expect(await server.cli(['reload'])).toMatchObject({ status: 0 });
  expect(await output(sandbox, `curl -s http://${web.via}/`)).toContain("no longer names the sandbox's egressProxy");
});
