import { formatEndpoint, parseEndpoint } from '../core/hostname.ts';
import { ceilingPorts } from './caller-layer.ts';
import {
  asCallerMeans,
  type Destination,
  formatDestination,
  parseDestination,
  parseGrant,
  parsePreset,
  portsBeyond,
  sharePort,
} from './destination.ts';
import { HEADER_VALUE, headerNameProblem } from './header-names.ts';
import { isNumeric } from './host-index.ts';
import type { CallerNetwork, PresetName } from './network.ts';
import type { Policy } from './policy.ts';
import { spaceOf } from './reserved.ts';
import { rulesFor } from './rule-index.ts';
import { deniesWholly } from './ruling.ts';
import { barsPresets } from './standing.ts';
import { listed, quoted, shown } from './wording.ts';

const MAX_ENTRIES = 1000;
/** These three are E2B's. */
const MAX_RULES = 10;
const MAX_HEADERS = 20;
const MAX_VALUE_LENGTH = 2048;

type Refusal = [rule: string, reason: string];

/** Why a caller may not have this layer. The first is reported, and the rest are never worked out. */
export function* refusalsOf(policy: Policy, caller: CallerNetwork): Generator<Refusal, undefined> {
  const { allowOut = [], denyOut = [], rules = {}, egressProxy, allowPublicTraffic } = caller;
  for (const [key, { length }] of Object.entries({ allowOut, denyOut })) {
    if (length > MAX_ENTRIES) yield [key, `${key} has ${length} entries, and may have ${MAX_ENTRIES}`];
  }
  for (const entry of denyOut) {
    const parsed = parseDestination(entry);
    if ('problem' in parsed) yield ['denyOut', `denyOut has ${shown(entry)}: ${parsed.problem}`];
  }
  for (const entry of allowOut) {
    const parsed = parsePreset(entry) ?? parseGrant(entry);
    if ('problem' in parsed) yield ['allowOut', `allowOut has ${shown(entry)}: ${parsed.problem}`];
    else {
      const excess = 'preset' in parsed ? presetExcess(policy, parsed.preset) : destinationExcess(policy, parsed);
      if (excess)
        yield [
          'callerMayAllow',
          `${shown(entry)} is beyond what policy "${policy.name}" lets a caller allow: ${excess}`,
        ];
    }
  }
  for (const problem of headerRuleProblems(rules)) yield ['rules', problem];
  if (egressProxy) {
    const endpoint = parseEndpoint(egressProxy.address);
    // What is not an endpoint may be a URL with a password in it, so it is not repeated.
    if (!endpoint) yield ['egressProxies', 'The address of egressProxy must be host:port'];
    else if (!proxyIsNamed(policy, caller)) {
      const address = quoted(formatEndpoint(endpoint));
      yield [
        'egressProxies',
        `Policy "${policy.name}" does not name the egressProxy ${address}: it names ${listed(policy.egressProxies) || 'none'}. ` +
          `Use a policy with:  egressProxies: [${address}]`,
      ];
    }
  }
  if (allowPublicTraffic === true && !mayBePublic(policy)) {
    yield [
      'previews',
      `Policy "${policy.name}" allows no public previews. Leave allowPublicTraffic out, or use a policy with:  previews: public`,
    ];
  }
}

/** True too if the caller has none. */
export function proxyIsNamed({ egressProxies }: Policy, { egressProxy }: CallerNetwork): boolean {
  if (!egressProxy) return true;
  const endpoint = parseEndpoint(egressProxy.address);
  return endpoint !== undefined && egressProxies.includes(formatEndpoint(endpoint));
}

const mayBePublic = ({ previews, callerMayPublish }: Policy): boolean =>
  previews === 'public' || (previews === 'token' && callerMayPublish);

export function previewsArePublic(policy: Policy, { allowPublicTraffic }: CallerNetwork): boolean {
  return mayBePublic(policy) && (allowPublicTraffic ?? policy.previews === 'public');
}

function pastCeiling({ callerMayAllow, callerPresets }: Policy, entry: string): string {
  const ceiling = listed([...callerMayAllow, ...Object.keys(callerPresets).map((name) => `preset:${name}`)]);
  return `its ceiling is ${ceiling || 'its own rules'}. Use a policy with:  callerMayAllow: [${quoted(entry)}]`;
}

function presetExcess(policy: Policy, name: PresetName): string | undefined {
  if (policy.network.some(({ label }) => label === `preset:${name}`)) return undefined;
  const rules = policy.callerPresets[name]?.rules;
  if (!rules) return pastCeiling(policy, `preset:${name}`);
  const excesses = rules.map((rule) =>
    rulesFor(policy.network, rule.host).some(barsPresets) ? destinationExcess(policy, rule) : undefined,
  );
  return excesses.every(Boolean) ? excesses[0] : undefined;
}

function destinationExcess(policy: Policy, destination: Destination): string | undefined {
  const { host, ports } = asCallerMeans(destination, 'allow');
  const operators = rulesFor(policy.network, host);
  const denials = operators.filter(({ rule }) => deniesWholly(rule));
  const denied = denials.flatMap((bundle) => bundle.ports);
  if (denials[0] && portsBeyond(ports, denied).length === 0) return `its rule ${denials[0].rule.label} denies it`;

  const isPublic = spaceOf(host) === 'public';
  const granted = operators
    .filter(({ rule }) => rule.verdict !== 'deny' && (isPublic || rule.via || spaceOf(rule.host) !== 'public'))
    .flatMap((bundle) => bundle.ports);
  // With no port, an entry asks for the host as the operator grants it.
  if (destination.ports ? portsBeyond(ports, granted).length === 0 : sharePort(ports, granted)) return undefined;
  if (!isPublic) return 'it is a private or reserved address, which only a rule of the policy opens';
  if (operators[0]) return `its rule ${operators[0].rule.label} settles what that host gets`;
  if (portsBeyond(ports, ceilingPorts(policy, host)).length === 0) return undefined;
  return pastCeiling(policy, formatDestination(destination));
}

function* headerRuleProblems(rules: NonNullable<CallerNetwork['rules']>): Generator<string> {
  if (Object.keys(rules).length > MAX_RULES) yield `rules may have ${MAX_RULES} hosts`;
  const hosts = new Set<string>();
  for (const [key, list] of Object.entries(rules)) {
    const at = `rules has ${shown(key)}`;
    const parsed = parseGrant(key);
    if ('problem' in parsed) yield `${at}: ${parsed.problem}`;
    else if (parsed.ports || parsed.host === '*' || isNumeric(parsed.host)) yield `${at}: expected a name or *.name`;
    else if (hosts.has(parsed.host)) yield `${at} twice`;
    else hosts.add(parsed.host);
    if (list.length > 1) yield `${at} with ${list.length} rules, and a host may have one`;
    const headers = Object.entries(list[0]?.transform?.headers ?? {});
    if (headers.length > MAX_HEADERS) yield `${at} with ${headers.length} headers, and a rule may set ${MAX_HEADERS}`;
    for (const [name, value] of headers) {
      const problem = headerNameProblem(name);
      if (problem) yield `${at}, whose header ${shown(name)} ${problem}`;
      if (value.length > MAX_VALUE_LENGTH || !HEADER_VALUE.test(value)) {
        yield `${at}, whose header ${shown(name)} must be at most ${MAX_VALUE_LENGTH} characters of printable ASCII`;
      }
    }
  }
}
