import { readFileSync } from 'node:fs';
import { test } from 'vitest';
import { useServer } from './support/fixtures.ts';
import { useUpstream } from './support/upstream.ts';
import { attempt } from './support/server.ts';
const up = await useUpstream();
const server = useServer({ config: `pools: []
policies:
  default: { tier: gvisor, network: [{ allow: "site.test:80", via: "${up.via}" }] }
  small: { limits: { cpus: 0.5, memory: 256MiB, disk: 64MiB, processes: 64 } }
  sealed: { filesystem: { root: read-only } }
` });
test('x', async () => {
  const AF = (async () => {}).constructor;
  const time = async (n, f) => { const t = performance.now(); const r = await f(); process.stdout.write(`[${n} ${(performance.now() - t).toFixed(0)}ms]\n`); return r; };
  const sh = async (s, c, o) => { const r = await time(c.slice(0, 60), () => attempt(s, c, o).catch((e) => ({stderr: String(e)}))); process.stdout.write(`${r.stdout}${r.stderr} => ${r.exitCode}\n`); };
  const { execSync } = await import('node:child_process');
  const host = (c) => process.stdout.write(execSync(c) + '');
  try { await new AF('server', 'sh', 'time', 'host', 'up', readFileSync('/var/tmp/gv/x.js', 'utf8'))(server, sh, time, host, up); }
  finally { process.stdout.write(server.log + readFileSync(server.runDir + '/jailer.log', 'utf8')); }
}, 200000);
