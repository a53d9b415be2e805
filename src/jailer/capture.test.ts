import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { expect, onTestFinished, test } from 'vitest';
import { captureRules } from './capture.ffi.ts';
import { inNewNamespaces } from './process.ffi.ts';

test('the rules load while signals arrive, as they do whenever a child ends', async () => {
  const sender = spawn('sh', ['-c', `echo; while kill -CHLD ${process.pid}; do :; done`]);
  onTestFinished(() => sender.kill('SIGKILL'));
  await once(sender.stdout, 'data');
  const load = captureRules();
  for (let count = 0; count < 100; count++) expect(() => inNewNamespaces(load)).not.toThrow();
});
