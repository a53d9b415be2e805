import { expect, test, vi } from 'vitest';
import { useWorkshop } from './support/workshop.ts';

const workshop = useWorkshop();

test('a sandbox that ends while its row is being stored gives its quota back', async () => {
  const { project, signal, services } = workshop;
  const { sandboxes, creation } = services;
  const insert = sandboxes.rows.insert.bind(sandboxes.rows);
  vi.spyOn(sandboxes.rows, 'insert').mockImplementationOnce(async (sandbox) => {
    await Promise.all([insert(sandbox), sandboxes.ended(sandbox.ref, { reason: 'lost', detail: 'it was lost' })]);
  });
  const caller = { id: 'key', project, role: 'admin', policies: ['*'], defaultPolicy: null, minimumTier: null };
  await creation.create(caller, { template: 'base', defaultTimeoutMs: 60_000, env: {}, metadata: {} }, signal);
  expect(sandboxes.quotas.useOf(project).sandboxes).toBe(0);
});
