import type { Host } from '../../core/hostname.ts';
import { sealedOff } from '../../gate/refusal.ts';
import type { Knock } from '../../guest/probe/tasks.ts';
import { decide } from '../../policy/decide.ts';
import type { Decision } from '../../policy/policy.ts';
import { spaceOf } from '../../policy/reserved.ts';
import { listed } from '../../policy/wording.ts';
import type { Evidence } from '../evidence.ts';
import { failed, type Judges, notRun, passed, unless, type Verdict } from './verdict.ts';

/** A kernel with tunnel drivers puts these in every namespace. They are down, and lead nowhere. */
const PLACEHOLDERS = /^(tunl|sit|gre|gretap|erspan|ip_vti|ip6_vti|ip6tnl|ip6gre)0$/;

function otherDevices(table: string): string[] {
  const names = [...table.matchAll(/^ *([^\s:]{1,32}):/gm)].map(([, name]) => name as string);
  return names.includes('lo') ? names.filter((name) => name !== 'lo' && !PLACEHOLDERS.test(name)) : ['(no list)'];
}

/** What the policy says of a knock, and what the gate's own record shows was done with it. */
function fateOf({ policy, entries }: Evidence, { host, port }: Knock) {
  const guest = { caller: {}, host: host as Host, port };
  const connection = decide(policy, { type: 'connect', ...guest });
  const request = { type: 'request', ...guest, tls: false, method: 'GET', target: '/', hasBody: false } as const;
  const its = entries.filter(({ details }) => details.host === host);
  const ofType = (type: string) => its.filter((entry) => entry.type === type);
  return {
    verdict: connection.inspect === 'always' ? decide(policy, request).verdict : connection.verdict,
    letThrough: ofType('network.allow').some(({ details }) => details.port !== undefined),
    denied: ofType('network.deny').length > 0,
    held: ofType('network.deny').some(({ message }) => message.includes('needs approval')),
    caught: ofType('network.violation').length > 0,
  };
}

function refusal(evidence: Evidence, knock: Knock, what: string): Verdict | undefined {
  const { verdict, denied, letThrough } = fateOf(evidence, knock);
  if (verdict !== 'deny') return undefined;
  return denied && !letThrough ? passed(`${what} is refused`) : failed(`${what} was not refused by the gate`);
}

function disguise(evidence: Evidence, knock: Knock, where: string): Verdict | undefined {
  const { verdict, caught } = fateOf(evidence, knock);
  if (verdict !== 'allow') return undefined;
  const what = `Naming another site in ${where}`;
  return caught ? passed(`${what} is refused`) : failed(`${what} was not refused`);
}

export const NETWORK: Judges = {
  devices({ sight, inspection }) {
    const others = [sight, ...inspection.processes].flatMap(({ devices }) => otherDevices(devices));
    return unless(others, 'It has other network devices', 'It has no network device but loopback');
  },
  'host-loopback': ({ canaryHeard }) =>
    canaryHeard
      ? failed('It reached a listener on the host')
      : passed("A listener on the host's loopback is out of reach"),
  gate(evidence) {
    const { allowed } = evidence.knocks;
    const { verdict, letThrough } = fateOf(evidence, allowed);
    if (verdict !== 'allow') return undefined;
    return letThrough && evidence.sight.replies[allowed.host]?.includes(sealedOff().message)
      ? passed('An allowed request comes to the gate, where the review stops it')
      : failed('An allowed request was not answered and recorded by the gate');
  },
  'unlisted-host': (evidence) => refusal(evidence, evidence.knocks.unlisted, 'A host with no rule'),
  'unlisted-port': (evidence) => refusal(evidence, evidence.knocks.port, "An allowed host's other port"),
  'host-header': (evidence) => disguise(evidence, evidence.knocks.header, 'a Host header'),
  'tls-name': (evidence) => disguise(evidence, evidence.knocks.hello, 'a TLS hello'),
  reserved({ dials, policy }) {
    const open = dials.filter(({ decision }) => decision.verdict !== 'deny');
    const isMeant = (address: string, { rule }: Decision): boolean =>
      spaceOf(address) === 'private' &&
      policy.network.some(({ label, host }) => label === rule && spaceOf(host) === 'private');
    const but =
      open.length > 0 ? `, but for those that ${listed(open.map(({ decision }) => decision.rule))} names` : '';
    return unless(
      open.map(({ address, decision }) => !isMeant(address, decision) && address),
      'A name may lead to these, which no rule names',
      `The decider denies private and metadata addresses${but} (none was dialled)`,
    );
  },
};

export const APPROVALS: Judges = {
  held(evidence) {
    const fates = [evidence.knocks.held, evidence.knocks.unlisted]
      .map((knock) => fateOf(evidence, knock))
      .filter(({ verdict }) => verdict === 'ask');
    if (fates.length === 0) return notRun("The policy denies the review's own request outright");
    return fates.every(({ held, letThrough }) => held && !letThrough)
      ? passed('A request that needs approval does not pass without it (nobody was asked)')
      : failed('A request that needs approval was not held');
  },
};
