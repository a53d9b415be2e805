import { expect, test, vi } from 'vitest';
import { StockadeError } from '../core/errors.ts';
import { Supervisor } from './supervisor.ts';

test('a session that a drain left between two workers still waits for room under the next leader', async () => {
  const record = { phase: 'started', owner: 'key', disk: 'disk', secrets: {}, restarts: 0, isMoving: true };
  const createFrom = vi.fn().mockRejectedValue(new StockadeError('exhausted', 'No worker is connected'));
  const parts = {
    rows: { update: async () => {} },
    sandboxes: { index: { ofSession: () => [] } },
    keys: { find: (id) => ({ id, role: 'runner', expiresAtMs: null, revokedAtMs: null }) },
    creation: { createFrom },
    audit: { note() {} },
  };
  const supervisor = new Supervisor(parts, { record, log: { notice() {} }, event() {}, changed() {} });
  await vi.waitFor(() => expect(createFrom).toHaveBeenCalled());
  await supervisor.leave();
  expect(record.ending).toBeUndefined();
});
