import { expandHome, type HostView, words } from '../host-view.ts';
import { netrcLogin } from './netrc.ts';
import { pipSettings } from './pip-settings.ts';
import { hostRegistry, type Plan, type Registry } from './registry.ts';
import type { RegistriesSettings } from './section.ts';

const PUBLIC = 'https://pypi.org/simple/';
const PUBLIC_FILES = 'https://files.pythonhosted.org/packages/';

/** PyPI keeps its files on another host. Artifactory, Nexus, devpi and GitLab keep theirs beside `simple`. */
function withFiles(index: Registry): Registry[] {
  if (index.url.href === PUBLIC) return [index, hostRegistry(PUBLIC_FILES, "PyPI's files")];
  return [/\/\+?simple\/$/.test(index.url.pathname) ? { ...index, url: new URL('..', index.url) } : index];
}

export function pipPlan(given: RegistriesSettings['pip'], host: HostView): Plan {
  const settings = pipSettings(host);
  const main = given.url ?? hostRegistry(settings.get('index-url') ?? PUBLIC, "pip's index-url");
  const hostExtra = given.url ? [] : words(settings.get('extra-index-url'));
  const extra = given.extra ?? hostExtra.map((text) => hostRegistry(text, "pip's extra-index-url"));
  return {
    sources: [main, ...extra].flatMap(withFiles),
    loginFor: ({ hostname }) =>
      netrcLogin(host.read(expandHome(host.env.NETRC || '~/.netrc', host)), (name) => name.toLowerCase() === hostname),
    clients(inside) {
      const urls = [main, ...extra, ...(given.also ?? [])].map(inside);
      // pip passes over an index that speaks plain HTTP, unless its host is named as trusted.
      const plain = urls.filter(({ protocol }) => protocol === 'http:');
      // With its newer way of checking certificates, pip 25.1 crashes on an index that has an address and no name.
      const hasBareAddress = urls.some(({ origin }) => /^https:\/\/(\[|[\d.:]+$)/.test(origin));
      const values = Object.entries({
        'index-url': inside(main).href,
        'extra-index-url': extra.map((index) => inside(index).href).join(' '),
        'trusted-host': [...new Set(plain.map((url) => url.host))].join(' '),
        'use-deprecated': hasBareAddress ? 'legacy-certs' : '',
        'disable-pip-version-check': 'true',
      }).filter(([, value]) => value);
      return {
        env: Object.fromEntries(values.map(([key, value]) => [`PIP_${key.replaceAll('-', '_').toUpperCase()}`, value])),
        // pip reads this as well as /etc/pip.conf, which is the image's own.
        files: { '/etc/xdg/pip/pip.conf': `[global]\n${values.map(([key, value]) => `${key} = ${value}\n`).join('')}` },
      };
    },
  };
}
