import { describe } from 'vitest';
import { useServer } from '../support/fixtures.ts';
import { EMULATED } from '../support/tiers.ts';
import { useAuthority, useUpstream } from '../support/upstream.ts';
import { commandContract } from './commands.ts';
import { fileContract } from './files.ts';
import { lifecycleContract } from './lifecycle.ts';
import { networkContract, networkPolicy } from './network.ts';
import { terminalContract } from './terminals.ts';
import { watchContract } from './watches.ts';

/** What the unmodified SDK can count on, in any tier and wherever the worker is. Await it at the top of a file. */
export async function contractSuite(tier, seams = ['direct']) {
  const authority = useAuthority();
  const upstream = await useUpstream({ tls: authority.issue('site.test') });
  const config = `
host: { ${EMULATED} }
pools: [{ size: 2 }]
trust: [${authority.path}]
policies:
  default: { tier: ${tier} }
  brief: { limits: { lifetime: 1m } }
  ${networkPolicy(upstream)}`;

  describe.each(seams)(`in the tier ${tier}, with the worker seam %s`, (seam) => {
    const server = useServer({ config, env: { STOCKADE_SEAM: seam } });
    describe('lifecycle', () => lifecycleContract(server));
    describe('commands', () => commandContract(server));
    describe('terminals', () => terminalContract(server));
    describe('files', () => fileContract(server));
    describe('watches', () => watchContract(server));
    describe('network', () => networkContract(server, upstream));
  });
}
