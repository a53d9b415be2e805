import type { Config } from '../config/config.ts';
import { formatBytes, formatDuration } from '../core/units.ts';
import { type Policy, secretsNamedBy } from '../policy/policy.ts';
import { isPreset } from '../policy/rule-index.ts';
import { listed } from '../policy/wording.ts';
import {
  asksAnything,
  grantsOf,
  hasWebhookFor,
  hostDirectories,
  isEmulated,
  type Setting,
  tellsApprovers,
} from './setting.ts';
import type { Answers, LayerName } from './shapes.ts';

const ROOT_ON_HOST = 'root on this host, with every sandbox and secret';

const sentences = (...all: (string | false | undefined)[]): string => all.filter(Boolean).join(' ');

function alertOn(config: Config, kind: 'denials' | 'limit' | 'violation', cause: string): string {
  const alert = config.alerts[kind];
  if (!alert) return 'No alert is raised.';
  const heard = hasWebhookFor(config, 'alert') ? 'an alert by webhook' : 'an alert, in the log only';
  return `${cause} ${heard}${alert.freeze ? ', and the sandbox is frozen' : ''}.`;
}

/** The hosts to which the gate adds a credential. */
const entrusted = ({ network }: Policy): string[] =>
  network.filter(({ credential }) => credential).map(({ host }) => host);

function waysOut(policy: Policy): string {
  const hosts = [
    ...grantsOf(policy).map(({ host }) => (host === '*' ? 'any public host' : host)),
    ...policy.network.filter(isPreset).map(({ label }) => label),
    ...(policy.unmatched === 'ask' ? ['what a person approves'] : []),
    ...(policy.models ? ['its models'] : []),
    ...(policy.tools ? ['its tools'] : []),
    ...(policy.callerMayAllow.length > 0 ? ['what its caller opens'] : []),
  ];
  return hosts.length > 0 ? listed(hosts) : 'nothing';
}

function boundary(setting: Setting): Answers {
  const howYouWouldKnow = sentences(
    "An escape leaves nothing in Stockade's log; watch the host itself.",
    alertOn(setting.config, 'violation', 'A guest that breaks its channel raises'),
  );
  if (setting.policy.tier === 'container') {
    const ifItFails = `A bug in the host's kernel makes the code ${ROOT_ON_HOST}.`;
    return { ifItFails, whatStopsThemNext: 'Nothing on this host.', howYouWouldKnow };
  }
  const [runtime, bug] =
    setting.policy.tier === 'gvisor'
      ? ['gVisor', "A bug in gVisor's kernel"]
      : [
          'QEMU or virtiofsd',
          `A bug in the guest's kernel, and then one in a device${isEmulated(setting) ? ' or in the emulator' : ''},`,
        ];
  const kvm = setting.policy.tier === 'microvm' && !isEmulated(setting);
  return {
    ifItFails: sentences(
      `${bug} lets the code run as ${runtime} on the host.`,
      kvm && `A bug in KVM itself makes it ${ROOT_ON_HOST}.`,
    ),
    whatStopsThemNext:
      "That process has no account, no network and a seccomp filter, in namespaces and a cgroup of its own. To leave those takes a bug in the host's kernel too.",
    howYouWouldKnow,
  };
}

const ANSWERS: Record<LayerName, (setting: Setting) => Answers> = {
  boundary,
  network({ policy, config }) {
    const { denials } = config.alerts;
    const burst =
      denials &&
      (denials.count === 1
        ? 'A denial raises'
        : `${denials.count} denials within ${formatDuration(denials.withinMs)} raise`);
    return {
      ifItFails: `The code can send out all that it reads, and reach what the server can. By policy it reaches ${waysOut(policy)}.`,
      whatStopsThemNext: sentences(
        'It holds no credential to show there.',
        config.gate.proxy
          ? "Your proxy's own rules apply to all but pinned and exempt hosts."
          : 'Only a firewall of your own would stop the traffic.',
      ),
      howYouWouldKnow: sentences('Each connection and denial is logged.', alertOn(config, 'denials', burst ?? '')),
    };
  },
  files(setting) {
    const { filesystem, volumes } = setting.policy;
    const directories = hostDirectories(setting, false);
    const kept = [
      ...(volumes.some(({ host, writable }) => !host && writable) ? ['the volumes that its caller mounts'] : []),
      ...hostDirectories(setting, true).map((name) => `the host directory "${name}"`),
    ];
    return {
      ifItFails: sentences(
        filesystem.root === 'writable' && filesystem.sudo
          ? 'The code may already change all of its own image. Past that, it would reach files of the host.'
          : `The code can change its own copy of the image${filesystem.sudo ? '' : ', or become root inside'}. Past that, it would reach files of the host.`,
        directories.length > 0 && `It may be given the host's ${listed(directories)}.`,
      ),
      whatStopsThemNext: sentences(
        "Its ids own none of the host's files.",
        kept.length > 0
          ? `What it writes to ${listed(kept)} is kept, and nothing checks it.`
          : 'Its changes go with it, unless its caller keeps them.',
      ),
      howYouWouldKnow: "The API's reads and writes are logged. What a command does to files is not.",
    };
  },
  secrets({ policy }) {
    const held = [
      ...secretsNamedBy(policy).map((name) => `the secret ${name}`),
      ...(policy.network.some(({ credential }) => credential && 'login' in credential)
        ? ["the host's registry logins"]
        : []),
      ...(policy.network.some(({ credential }) => credential && 'audience' in credential) ? ['identity tokens'] : []),
      ...(policy.models
        ? [policy.models.keys === 'caller' ? "its caller's key for models" : 'the keys for models']
        : []),
      ...(policy.tools ? ["the tools' credentials"] : []),
    ];
    if (held.length === 0) {
      return {
        ifItFails:
          'Nothing is lost: the policy grants no credential. What a caller puts in variables or files is inside already.',
        whatStopsThemNext: `The network: it reaches ${waysOut(policy)}.`,
        howYouWouldKnow: "The names of a sandbox's variables are logged.",
      };
    }
    const hosts = entrusted(policy);
    return {
      ifItFails: `The code learns ${listed(held)}${hosts.length > 0 ? `, as when ${listed(hosts)} sends one back in disguise` : ''}.`,
      whatStopsThemNext: `The network: it reaches ${waysOut(policy)}. After that, only the credential's own scope and expiry.`,
      howYouWouldKnow:
        "Each request that gets a credential is logged. Its use from elsewhere shows only in its issuer's log.",
    };
  },
  lifetime: ({ policy: { limits } }) => ({
    ifItFails: `The code runs on past ${formatDuration(limits.lifetimeMs)}, with all that it was granted.`,
    whatStopsThemNext:
      'The server and the jailer each hold the deadline, so both must fail. Its limits and its gate still apply.',
    howYouWouldKnow: 'Its sandbox.create has no sandbox.end in the log. No alert is raised.',
  }),
  limits({ policy: { limits, models }, config, shedAtBytes }) {
    const { usd, tokens } = models?.budget ?? {};
    const budget = [usd !== undefined && `$${usd}`, tokens !== undefined && `${tokens} tokens`]
      .filter(Boolean)
      .join(' or ');
    return {
      ifItFails: sentences(
        `The code takes more than ${limits.cpus} processor${limits.cpus === 1 ? '' : 's'}, ${formatBytes(limits.memoryBytes)} of memory,`,
        `${formatBytes(limits.diskBytes)} of disk or ${limits.processes} processes, and starves its neighbours.`,
        budget && `Or it spends more than ${budget} on models.`,
      ),
      whatStopsThemNext: sentences(
        `The jailer kills the largest once all sandboxes together hold ${formatBytes(shedAtBytes)},`,
        `and keeps ${formatBytes(config.host.reserve.diskBytes)} of disk free.`,
        models && "For spend, the project's budget, if it has one.",
      ),
      howYouWouldKnow: alertOn(config, 'limit', 'A command that fails at a limit raises'),
    };
  },
  audit: ({ config: { audit } }) => ({
    ifItFails: 'You cannot tell what a sandbox did. If the log cannot be written, actions are refused.',
    whatStopsThemNext: audit.sink
      ? 'Your sink has its own copy of all that was sent to it.'
      : "The log is a signed chain, but the server's account and root have the key. Nothing stops them.",
    howYouWouldKnow: `"stockade audit verify" finds edits and gaps${audit.sink ? ", and the sink's copy shows a rewrite" : ''}.`,
  }),
  approvals({ policy, config }) {
    if (!asksAnything(policy)) {
      return {
        ifItFails: 'Nothing: no rule of this policy asks a person.',
        whatStopsThemNext: 'What the policy does not allow is denied outright.',
        howYouWouldKnow: 'An approval.request in the log would be out of place.',
      };
    }
    const asked = [
      ...policy.network.filter(({ verdict }) => verdict === 'ask').map(({ host }) => host),
      ...(policy.tools ?? []).filter(({ verdict }) => verdict === 'ask').map(({ pattern }) => `the tool ${pattern}`),
      ...(policy.unmatched === 'ask' ? ['any host with no rule'] : []),
      ...(policy.deploy === 'ask' ? ["a deployment's address"] : []),
    ];
    return {
      ifItFails: `A person who is fooled lets a request through, to ${listed(asked)}.`,
      whatStopsThemNext: `No answer overrides a deny rule or opens a private address. Silence denies after ${formatDuration(config.approvals.timeoutMs)}.`,
      howYouWouldKnow: `Each request and answer is logged, with who gave it${tellsApprovers(config) ? ', and requests go to a webhook' : ''}.`,
    };
  },
};

export function answersOf(layer: LayerName, setting: Setting): Answers {
  return ANSWERS[layer](setting);
}
