import { formatBytes, formatDuration } from '../../core/units.ts';
import { secretsNamedBy } from '../../policy/policy.ts';
import { listed } from '../../policy/wording.ts';
import {
  asksAnything,
  grantsOf,
  hasWebhookFor,
  hostDirectories,
  isEmulated,
  type Setting,
  tellsApprovers,
} from '../setting.ts';
import type { Finding, LayerName } from '../shapes.ts';
import { type Finder, nothingBehind, tooWide } from './finding.ts';
import { limitsPaths, networkFindings, onlyReads } from './network.ts';

const LONG_LIFE_MS = 86_400_000;

const FINDERS: Record<LayerName, Finder> = {
  *boundary(setting) {
    if (setting.policy.tier === 'container') {
      const problem = "It shares the host's kernel, so one kernel bug is an escape.";
      yield nothingBehind('note', 'shared-kernel', problem, 'Run "stockade setup gvisor", and set  tier: gvisor');
    }
    if (isEmulated(setting)) {
      const problem = "The microVM is emulated, and QEMU's emulator is not a security boundary.";
      yield nothingBehind(
        'fail',
        'emulated',
        problem,
        'Remove host.emulateMicrovms on a host with KVM, or set  tier: gvisor',
      );
    }
  },
  network: networkFindings,
  *files(setting) {
    for (const name of hostDirectories(setting, true)) {
      yield tooWide(
        'fail',
        `writable-host-directory:${name}`,
        `A sandbox may write to the host directory "${name}". What it leaves there outlives it, for the host's programs to read or run.`,
        'Remove "access: writable" from its rule, or use a volume.',
      );
    }
  },
  *secrets({ policy, config }) {
    for (const rule of grantsOf(policy).filter(({ credential, verdict }) => credential && verdict === 'allow')) {
      const { label, host } = rule;
      const fix = 'Put writes under ask, and limit the rest, as in  methods: [GET], paths: ["/repos/acme/**"]';
      if (limitsPaths(rule) && rule.methods) continue;
      const what = `${rule.methods ? listed(rule.methods) : 'any method'} on ${limitsPaths(rule) ? 'its paths' : 'any path'}`;
      const problem = `${label} adds a credential to ${what} of ${host}. The sandbox cannot read it, but can use it for all that.`;
      if (limitsPaths(rule) || onlyReads(rule)) yield tooWide('note', `broad-credential:${host}`, problem, fix);
      else yield tooWide('fail', `unlimited-credential:${host}`, problem, fix);
    }
    if (secretsNamedBy(policy).length > 0 && !config.secrets.masterKey) {
      const problem = 'The master key lies beside the secrets that it seals, so a copy of the data directory has both.';
      yield nothingBehind('note', 'master-key-beside-data', problem, 'Set secrets.masterKeyFile to a file elsewhere.');
    }
  },
  *lifetime({ policy: { limits, deploy } }) {
    if (deploy === 'allow') {
      const problem = 'A caller may deploy with no approval, and a deployment runs until it is removed.';
      yield tooWide('note', 'deploys-unasked', problem, 'Set  deploy: ask');
    }
    if (limits.lifetimeMs <= LONG_LIFE_MS) return;
    const problem = `A sandbox may run for ${formatDuration(limits.lifetimeMs)}, and so may whoever takes it over.`;
    yield tooWide('note', 'long-lifetime', problem, 'Lower limits.lifetime.');
  },
  *limits({ policy: { limits, models }, shedAtBytes, unbudgeted }) {
    if (limits.memoryBytes >= shedAtBytes) {
      const problem = `One sandbox may take all the ${formatBytes(shedAtBytes)} of memory that the host has for them.`;
      yield nothingBehind('note', 'memory-over-host', problem, 'Lower limits.memory.');
    }
    if (!models || (models.budget?.usd ?? models.budget?.tokens) !== undefined || unbudgeted.length === 0) return;
    const whose = models.keys === 'caller' ? "its caller's" : 'your';
    yield nothingBehind(
      models.keys === 'caller' ? 'note' : 'fail',
      'no-budget',
      `Models have no budget, in the policy or in the project ${listed(unbudgeted)}, so an agent can spend ${whose} money without end.`,
      'Set models.budget, as in  budget: { usd: 5 }',
    );
  },
  *audit({ config }) {
    if (!config.audit.sink) {
      const problem = 'The only copy of the log is on this host, where root can erase it.';
      yield nothingBehind('note', 'no-sink', problem, 'Set audit.sink to a receiver on another machine.');
    }
    for (const kind of (['denials', 'limit', 'violation'] as const).filter((name) => !config.alerts[name])) {
      const problem = `The alert "${kind}" is turned off.`;
      yield nothingBehind('note', `alert-off:${kind}`, problem, `Remove "enabled: false" from alerts.${kind}.`);
    }
    if (!hasWebhookFor(config, 'alert'))
      yield nothingBehind(
        'note',
        'alerts-unheard',
        'Alerts go to the log, and nobody is told.',
        'Add a receiver to webhooks.',
      );
  },
  *approvals({ policy, config }) {
    for (const { pattern, label, verdict, where } of policy.tools ?? []) {
      if (verdict !== 'allow' || where.length > 0 || !/^(\*|[^.]+\.\*+)$/.test(pattern)) continue;
      yield tooWide(
        pattern.startsWith('*') ? 'fail' : 'note',
        `any-tool:${pattern}`,
        `${label} allows every tool that matches ${pattern}, with any arguments and no approval.`,
        'Name the tools, and put those that change things under tools.ask.',
      );
    }
    if (policy.unmatched === 'ask') {
      const problem = 'The sandbox may ask for any host, as often as it likes, and one careless yes lets data out.';
      yield tooWide(
        'note',
        'asks-for-anything',
        problem,
        'Once its needs are known, write rules and set  unmatched: deny',
      );
    }
    if (asksAnything(policy) && !tellsApprovers(config)) {
      const problem = 'No webhook tells approvers of a request, so only someone who is watching sees it.';
      yield nothingBehind('note', 'approvals-unheard', problem, 'Add a receiver to webhooks.');
    }
  },
};

/** Rules that have the same fault on the same host make one finding. */
export function findingsOf(layer: LayerName, setting: Setting): Finding[] {
  return [...new Map([...FINDERS[layer](setting)].map((finding) => [finding.id, finding])).values()];
}
