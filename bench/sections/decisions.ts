import { setImmediate as yieldToSignals } from 'node:timers/promises';
import { type Host, parseHost } from '../../src/core/hostname.ts';
import { type Action, decide } from '../../src/policy/decide.ts';
import type { Policy } from '../../src/policy/policy.ts';
import { policySchema, resolvePolicies } from '../../src/policy/schema.ts';
import { compareMedians, interleave, type Sampler } from '../sampling.ts';
import type { Section } from '../section.ts';
import { expectSame } from '../side.ts';

const RULES_IN_GROUP = 5;
/** A prime, so that questions visit every group, and not in the order in which they lie in memory. */
const STRIDE = 7919;
const CALLER = {};

const siteOf = (group: number): string => `site${String(group).padStart(4, '0')}.test`;
const networkOf = (group: number): string => `11.${group >> 8}.${group & 255}`;

function rulesOf(group: number): object[] {
  const site = siteOf(group);
  return [
    { allow: site },
    { allow: `*.cdn.${site}` },
    { deny: `old.cdn.${site}` },
    { allow: `${networkOf(group)}.0/24:5432` },
    { allow: 'api.test', methods: ['GET'], paths: [`/repos/${site}/**`] },
  ];
}

/** Half are allowed. `serial` varies the hosts and paths, however few the rules are. */
function questionsFor(group: number, serial: number): [Action, verdict: string][] {
  const site = siteOf(group);
  const to = (host: string): { caller: object; host: Host } => ({ caller: CALLER, host: parseHost(host) as Host });
  const connect = (host: string, port = 443): Action => ({ type: 'connect', ...to(host), port });
  const request = (method: string, target: string): Action => ({
    type: 'request',
    ...to('api.test'),
    port: 443,
    tls: true,
    method,
    target,
    hasBody: false,
  });
  const address = `${networkOf(group)}.${1 + (serial % 254)}`;
  return [
    [{ type: 'resolve', ...to(`n${serial}.cdn.${site}`) }, 'allow'],
    [{ type: 'resolve', ...to(`n${serial}.elsewhere.test`) }, 'deny'],
    [connect(site), 'allow'],
    [connect(`n${serial}.${site}`), 'deny'],
    [connect(`n${serial}.cdn.${site}`), 'allow'],
    [connect(`old.cdn.${site}`), 'deny'],
    [connect(address, 5432), 'allow'],
    [connect(address, 22), 'deny'],
    [request('GET', `/repos/${site}/issues/${serial}`), 'allow'],
    [request('PUT', `/repos/${site}/issues/${serial}`), 'deny'],
  ];
}

function policyOf(groups: number): Policy {
  const network = Array.from({ length: groups }, (_, group) => rulesOf(group)).flat();
  const policies = resolvePolicies({ bench: policySchema.parse({ network }) }, {}, (_, message) => {
    throw new Error(message);
  });
  return policies.find(({ name }) => name === 'bench') as Policy;
}

/** A sample is the mean, in microseconds, of questions that were not asked before. */
function sampler(rules: number, batch: number): Sampler {
  const groups = rules / RULES_IN_GROUP;
  const policy = policyOf(groups);
  let serial = 0;
  return async () => {
    await yieldToSignals();
    const questions = Array.from({ length: batch }, () => questionsFor((++serial * STRIDE) % groups, serial)).flat();
    const startedAt = performance.now();
    const verdicts = questions.map(([action]) => decide(policy, action).verdict);
    const elapsedMs = performance.now() - startedAt;
    expectSame(`${rules} rules`, verdicts.join(), questions.map(([, verdict]) => verdict).join());
    return (elapsedMs * 1000) / questions.length;
  };
}

export const decisions: Section = {
  name: 'decide',
  summary: 'a decision with 10,000 rules',
  needs: [],
  async measure({ scale, signal }) {
    const batch = scale(2000, 100);
    const { many, few } = await interleave(
      { rounds: scale(15, 2), warmUps: scale(3, 1), signal },
      { few: sampler(10, batch), many: sampler(10_000, batch) },
    );
    return [{ ...compareMedians('A decision with 10,000 rules', many, '10 rules', few, 2), unit: 'µs' }];
  },
};
