import { parse } from 'yaml';
import { policySchema, resolvePolicies } from '../../src/policy/schema.ts';

const mirror = { label: 'preset:npm', host: 'mirror.test', ports: [[443, 443]] };

export const PRESETS = {
  npm: {
    rules: [
      {
        ...mirror,
        verdict: 'allow',
        methods: ['GET', 'HEAD'],
        paths: ['/npm/**'],
        downloadOnly: true,
        mayBePrivate: true,
        credential: { login: 'mirror', as: 'bearer' },
      },
      { ...mirror, verdict: 'allow', methods: ['POST'], paths: ['/npm/-/audit'], answer: { status: 501, json: {} } },
    ],
    clients: { env: { npm_config_registry: 'https://mirror.test/npm/' }, files: { '/etc/npmrc': 'registry' } },
  },
  pip: {
    rules: [{ verdict: 'allow', label: 'preset:pip', host: 'pypi.test', downloadOnly: true }],
    clients: { env: { PIP_INDEX_URL: 'https://pypi.test/' }, files: {} },
  },
};

/** All policies of a file that has this one, given as YAML or as data, and what is wrong with it. */
export function load(written, name = 'p') {
  const parsed = policySchema.safeParse(typeof written === 'string' ? parse(written) : written);
  const problems = [];
  const refuse = (path, message) => problems.push(`${path.join('.')}: ${message}`);
  for (const { path, message } of parsed.error?.issues ?? []) refuse([name, ...path], message);
  const all = resolvePolicies(parsed.data ? { [name]: parsed.data } : {}, PRESETS, refuse);
  return { problems, policies: Object.fromEntries(all.map((policy) => [policy.name, policy])) };
}

export function policyOf(written, name = 'p') {
  const { problems, policies } = load(written, name);
  if (problems.length > 0) throw new Error(problems.join('\n'));
  return policies[name];
}

export const BUILT_IN = load({}).policies;
