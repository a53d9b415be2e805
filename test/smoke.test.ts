import { expect, onTestFinished, test } from 'vitest';
import { TestServer } from './support/server.ts';

test('a server starts, and the SDK runs a command in a sandbox', async () => {
  const server = await TestServer.start();
  onTestFinished(() => server.destroy());
  const sandbox = await server.create();
  expect((await sandbox.commands.run(`python3 -c 'print(6 * 7)'`)).stdout).toBe('42\n');
});
