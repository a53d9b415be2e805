import { Writable } from 'node:stream';
import { expect, onTestFinished, test, vi } from 'vitest';
import { streamEvents } from './event-stream.ts';

test('a large event lets the server do other work, and no keepalive lands inside it', async () => {
  vi.useFakeTimers({ toFake: ['setInterval', 'clearInterval'] });
  onTestFinished(() => vi.useRealTimers());
  const text = 'é😀'.repeat(200_000);
  let [written, turns] = ['', 0];
  const response = new Writable({
    write(piece, _, done) {
      written += piece;
      setImmediate(() => {
        if (response.writableEnded) return;
        turns++;
        vi.advanceTimersByTime(60_000);
      });
      done();
    },
  });
  await streamEvents(Object.assign(response, { writeHead: () => response }), [{ type: 'stdout', text }]);
  expect(turns).toBeGreaterThan(5);
  expect(JSON.parse(written.split('\n')[0]).text === text).toBe(true);
});
