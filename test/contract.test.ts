import { describe } from 'vitest';
import { commandContract } from './contract/commands.ts';
import { fileContract } from './contract/files.ts';
import { lifecycleContract } from './contract/lifecycle.ts';
import { networkContract, networkPolicy } from './contract/network.ts';
import { terminalContract } from './contract/terminals.ts';
import { watchContract } from './contract/watches.ts';
import { useServer } from './support/fixtures.ts';
import { useAuthority, useUpstream } from './support/upstream.ts';

const authority = useAuthority();
const upstream = await useUpstream({ tls: authority.issue('site.test') });

// What the unmodified SDK can count on, wherever the worker is.
describe.each(['direct', 'socket'])('with the worker seam %s', (seam) => {
  const config = `
pools: [{ size: 2 }]
trust: [${authority.path}]
policies:
  brief: { limits: { lifetime: 1m } }
  ${networkPolicy(upstream)}`;
  const server = useServer({ config, env: { STOCKADE_SEAM: seam } });
  describe('lifecycle', () => lifecycleContract(server));
  describe('commands', () => commandContract(server));
  describe('terminals', () => terminalContract(server));
  describe('files', () => fileContract(server));
  describe('watches', () => watchContract(server));
  describe('network', () => networkContract(server, upstream));
});
