import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { resolve } from 'node:path';
import { expect, test } from 'vitest';
import { sandboxOn, useServer } from './support/fixtures.ts';
import { run, until } from './support/server.ts';

const E2B = resolve(import.meta.dirname, '../node_modules/.bin/e2b');
const server = useServer();
const e2b = (args, options) => run(E2B, args, { env: { ...server.env, NO_COLOR: '1' }, ...options });

test("E2B's CLI creates, lists, runs in, describes and kills a sandbox", async () => {
  const id = /s[0-9a-f]{19}/.exec((await e2b(['sandbox', 'create', 'base', '--detach'])).stdout)[0];
  expect((await e2b(['sandbox', 'list'])).stdout).toContain(id);
  expect(await e2b(['sandbox', 'exec', id, 'tr a-z A-Z; exit 3'], { input: 'piped' })).toMatchObject({
    status: 3,
    stdout: 'PIPED',
  });
  expect((await e2b(['sandbox', 'info', id])).stdout).toContain('running');
  expect((await e2b(['sandbox', 'logs', id])).stdout).toContain('Running as user: tr a-z A-Z');
  expect((await e2b(['sandbox', 'metrics', id])).stdout).toMatch(/2048/);
  expect((await e2b(['template', 'list'])).stdout).toContain('base');
  expect((await e2b(['sandbox', 'kill', id])).status).toBe(0);
  expect((await server.api('GET', `/sandboxes/${id}`)).status).toBe(404);
});

test("E2B's CLI opens a terminal", async () => {
  const sandbox = await sandboxOn(server);
  const child = spawn('script', ['-qec', `'${E2B}' sandbox connect ${sandbox.sandboxId}`, '/dev/null'], {
    env: { PATH: process.env.PATH, ...server.env },
  });
  let screen = '';
  child.stdout.on('data', (chunk) => (screen += chunk));
  await until(() => screen.includes('user@sandbox'), 'the prompt');
  child.stdin.write('echo typed >proof; exit\n');
  expect([(await once(child, 'close'))[0], await sandbox.files.read('proof')]).toEqual([0, 'typed\n']);
});
