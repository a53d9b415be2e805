import { readFileSync } from 'node:fs';
import { resolve } from 'node:path';
import { expect, test } from 'vitest';
import { output, ownServer } from './support/fixtures.ts';
import { run, STOCKADE } from './support/server.ts';

const root = resolve(import.meta.dirname, '..');
const read = (path) => readFileSync(`${root}/${path}`, 'utf8');

test("the README's program runs as the README says, under the manual's config", async () => {
  expect(read('README.md')).toContain(read('examples/hello.mjs'));
  expect(read('docs/configuration.md')).toContain(read('examples/stockade.yaml'));
  const server = await ownServer({ config: read('examples/stockade.yaml') });
  const script = `eval "$('${STOCKADE}' env)" && node examples/hello.mjs`;
  expect(await run('sh', ['-c', script], { cwd: root, env: { HOME: server.home } })).toEqual({
    status: 0,
    stdout: '42\n\n',
    stderr: '',
  });
  expect(await output(await server.create(), 'find /sys/fs/cgroup -name pids.max | xargs cat')).toBe('512\n');
});

test('each guarantee names a test that exists', () => {
  const rows = [...read('docs/guarantees.md').matchAll(/\| `([\w/.-]+\.ts)` \| (.*) \|$/gm)];
  expect(rows.length).toBeGreaterThan(40);
  for (const [, file, name] of rows) expect(read(`test/${file}`).includes(name), `${file}: ${name}`).toBe(true);
});
