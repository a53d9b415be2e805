import type { HostView } from '../host-view.ts';
import { aptLogin, debianMirrors, type Mirrors, sourcesList } from './apt-settings.ts';
import { hostRegistry, type Plan } from './registry.ts';
import type { RegistriesSettings } from './section.ts';

const PUBLIC = { main: 'http://deb.debian.org/debian', security: 'http://deb.debian.org/debian-security' };

export { PUBLIC as PUBLIC_MIRRORS };

export function aptPlan(given: RegistriesSettings['apt'], host: HostView): Plan {
  const found: Partial<Mirrors> = given.url ? {} : debianMirrors(host);
  const main = given.url ?? hostRegistry(found.main ?? PUBLIC.main, "Debian's mirror");
  const hostSecurity = given.url || found.main ? found.security : PUBLIC.security;
  const security =
    given.security ?? (hostSecurity ? hostRegistry(hostSecurity, "Debian's security mirror") : undefined);
  return {
    sources: security ? [main, security] : [main],
    loginFor: (url) => aptLogin(host, url),
    clients: (inside) => ({
      env: {},
      files: {
        '/etc/apt/sources.list': sourcesList({ main: inside(main).href, security: security && inside(security).href }),
        // The image's own, which names the mirror of the day that it was built.
        '/etc/apt/sources.list.d/0000sources.list': '',
        // Each would be a lookup of a name that no rule allows.
        '/etc/apt/apt.conf.d/90stockade-preset': 'Acquire::EnableSrvRecords "false";\n',
      },
    }),
  };
}
