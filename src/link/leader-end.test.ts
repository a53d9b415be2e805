import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { expect, onTestFinished, test } from 'vitest';
import { newSandboxId } from '../core/ids.ts';
import { MiB } from '../core/units.ts';
import { serveWorker } from '../worker/socket-seam.ts';
import { LeaderEnd } from './leader-end.ts';

const ref = { id: newSandboxId(), epoch: 1 };

/** Gives the control plane as the worker sees it. */
async function linkedTo(control) {
  const server = createServer();
  const theirs = new Promise((resolve) => server.on('connection', (socket) => serveWorker(socket, resolve)));
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const end = new LeaderEnd(connect(server.address().port, '127.0.0.1'), { hello: { leaseMs: 600_000 } });
  onTestFinished(() => void (server.close() && end.close()));
  end.connect({}, control);
  return theirs;
}

test('a worker keeps only so many bytes of calls open, and small calls still pass', async () => {
  let answer;
  const answered = new Promise((resolve) => (answer = resolve));
  const theirs = await linkedTo({ expired: () => answered, idle: async () => {} });
  const large = { ...ref, padding: 'x'.repeat(26 * MiB) };
  const open = Array.from({ length: 4 }, () => theirs.expired(large));
  await theirs.idle(ref);
  await expect(theirs.idle(large)).rejects.toThrow('too many large calls');
  answer();
  await Promise.all(open);
  await theirs.idle(large);
});

test('each reading in a list counts against the rate', async () => {
  const theirs = await linkedTo({});
  await expect(theirs.used(Array(100_000).fill(0))).rejects.toMatchObject({ code: 'exhausted' });
});
