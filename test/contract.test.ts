import { describe } from 'vitest';
import { commandContract } from './contract/commands.ts';
import { fileContract } from './contract/files.ts';
import { lifecycleContract } from './contract/lifecycle.ts';
import { terminalContract } from './contract/terminals.ts';
import { watchContract } from './contract/watches.ts';
import { useServer } from './support/fixtures.ts';

// What the unmodified SDK can count on, wherever the worker is.
describe.each(['direct', 'socket'])('with the worker seam %s', (seam) => {
  const config = 'pools: [{ size: 2 }]\npolicies: { brief: { limits: { lifetime: 1m } } }';
  const server = useServer({ config, env: { STOCKADE_SEAM: seam } });
  describe('lifecycle', () => lifecycleContract(server));
  describe('commands', () => commandContract(server));
  describe('terminals', () => terminalContract(server));
  describe('files', () => fileContract(server));
  describe('watches', () => watchContract(server));
});
