import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { ROOTFS } from '../image.ts';
import type { Defer } from '../scope.ts';
import { createThroughSdk, type Side } from '../side.ts';

/** The least that any server could cost: the same SDK, image and command, with no sandbox. */
export async function startFloor(scratch: string, defer: Defer): Promise<Side> {
  const dir = `${scratch}/floor`;
  mkdirSync(dir);
  const enter = ['--mount', '--propagation=private', `${import.meta.dirname}/enter.sh`, ROOTFS, dir];
  const program = fileURLToPath(new URL('stub.mjs', import.meta.url));
  const stub = spawn('unshare', [...enter, process.execPath, program, `${dir}/root`], {
    stdio: ['pipe', 'pipe', 'inherit'],
  });
  const exited = once(stub, 'exit');
  defer(() => {
    stub.kill('SIGKILL');
    return exited;
  });
  const port = await Promise.race([once(stub.stdout, 'data').then(([line]) => Number(line)), exited.then(() => 0)]);
  if (!port) throw new Error('The stub did not start');
  const url = `http://127.0.0.1:${port}`;
  const connection = { apiUrl: url, sandboxUrl: url, domain: `sbx.localhost:${port}`, apiKey: `e2b_${'0'.repeat(40)}` };
  return { create: () => createThroughSdk(connection) };
}
