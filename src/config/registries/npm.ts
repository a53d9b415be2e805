import type { HostView } from '../host-view.ts';
import { bareNpmLogin, type NpmSettings, npmLogin, npmSettings } from './npm-settings.ts';
import { hostRegistry, type Plan, type Registry } from './registry.ts';
import { NPM_SCOPE, type RegistriesSettings } from './section.ts';

const PUBLIC = 'https://registry.npmjs.org/';

/** An audit would send the list of a project's packages out. An empty report would pass for a clean one. */
const NO_AUDIT = {
  status: 501,
  json: { error: 'Stockade: preset:npm only downloads, so no audit was made. Run "npm audit" outside the sandbox.' },
};

/** With a login, these tell of the account. Artifactory's `auth` even answers with the login itself. */
const ACCOUNT_PATHS = [
  '-/whoami',
  '-/npm/v1/user/**',
  '-/npm/v1/tokens/**',
  '-/user/**',
  '-/org/**',
  '-/team/**',
  'auth/*',
];

function hostScopes(settings: NpmSettings): [string, Registry][] {
  return [...settings].flatMap(([key, text]) => {
    const scope = /^(.*):registry$/.exec(key)?.[1] ?? '';
    return text && NPM_SCOPE.test(scope) ? [[scope, hostRegistry(text, `npm's ${key}`)]] : [];
  });
}

export function npmPlan(given: RegistriesSettings['npm'], host: HostView): Plan {
  const settings = npmSettings(host);
  const named = given.url ? undefined : settings.get('registry');
  const main = given.url ?? hostRegistry(named || PUBLIC, "npm's registry");
  const scopes = given.scopes || given.url ? Object.entries(given.scopes ?? {}) : hostScopes(settings);
  return {
    sources: [main, ...scopes.map(([, registry]) => registry)],
    loginFor: (url) =>
      npmLogin(settings, url) ?? (named && url.href === main.url.href ? bareNpmLogin(settings) : undefined),
    moreRules: ({ login }) => [
      { verdict: 'allow', methods: ['POST'], paths: ['-/npm/v1/security/**'], answer: NO_AUDIT },
      ...(login ? [{ verdict: 'deny' as const, paths: ACCOUNT_PATHS }] : []),
    ],
    clients(inside) {
      const { href, host: seen, pathname } = inside(main);
      const values = [
        ['registry', href],
        ...scopes.map(([scope, registry]) => [`${scope}:registry`, inside(registry).href]),
        ['audit', 'false'],
        ['update-notifier', 'false'],
      ] as [string, string][];
      // Lock files and the mirror itself may give its loopback address. npm can replace only every host, and no path.
      if (seen !== main.url.host && pathname === '/' && scopes.length === 0 && !given.also?.length)
        values.push(['replace-registry-host', 'always']);
      const text = values.map(([key, value]) => `${key}=${value}\n`).join('');
      return {
        env: Object.fromEntries(values.map(([key, value]) => [`npm_config_${key.replaceAll('-', '_')}`, value])),
        // Debian's npm reads the first, and Node's own the second.
        files: { '/etc/npmrc': text, '/usr/local/etc/npmrc': text },
      };
    },
  };
}
