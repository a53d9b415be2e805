import { CHROMIUM, SERVICES_DIR } from '../../core/host-paths.ts';
import type { ImageRecipe } from './recipe.ts';

const ONLINE_LIBRARY = '/usr/lib/chromium/stockade-online.so';
/** Chromium refuses this port by itself. It is for the requests that no switch or policy turns off. */
const NOWHERE = 'https://127.0.0.1:1';

const FEATURES_OFF = [
  ...['AimEnabled', 'AutofillServerCommunication', 'MediaRouter', 'OptimizationHints', 'PreconnectToSearch'],
  // Each of these keeps a renderer running for a part of the window.
  ...['InitialWebUI', 'PreloadTopChromeWebUI', 'WebUIOmniboxAimPopup', 'WebUIOmniboxFullPopup', 'WebUIOmniboxPopup'],
];

const FLAGS = [
  // Chromium's own sandbox needs user namespaces, which a guest may not make.
  '--no-sandbox',
  ...['--disable-gpu', '--enable-unsafe-swiftshader', '--disable-dev-shm-usage'],
  ...['--no-first-run', '--no-default-browser-check', '--disable-search-engine-choice-screen'],
  ...['--password-store=basic', '--disable-default-apps', '--disable-field-trial-config', '--disable-breakpad'],
  ...['--disable-background-networking', '--disable-component-update', '--disable-pings'],
  ...['component-updater=url-source', 'gaia-url', 'gcm-checkin-url'].map((name) => `--${name}=${NOWHERE}`),
  `--disable-features=${FEATURES_OFF.join(',')}`,
  // Without it, Debian's launcher turns off the extensions that a caller loads.
  '--enable-remote-extensions',
];

/** A caller's switches can replace ours, but not these. */
const POLICIES = {
  AIModeSettings: 1,
  AlternateErrorPagesEnabled: false,
  AutofillAddressEnabled: false,
  AutofillCreditCardEnabled: false,
  BackgroundModeEnabled: false,
  BrowserNetworkTimeQueriesEnabled: false,
  BrowserSignin: 0,
  BuiltInDnsClientEnabled: false,
  ChromeVariations: 2,
  CommandLineFlagSecurityWarningsEnabled: false,
  ComponentUpdatesEnabled: false,
  DNSInterceptionChecksEnabled: false,
  DnsOverHttpsMode: 'off',
  DomainReliabilityAllowed: false,
  EnableMediaRouter: false,
  HttpsOnlyMode: 'disallowed',
  HttpsUpgradesEnabled: false,
  MetricsReportingEnabled: false,
  NetworkPredictionOptions: 2,
  NewTabPageLocation: 'about:blank',
  PasswordManagerEnabled: false,
  PromotionsEnabled: false,
  QuicAllowed: false,
  SafeBrowsingProtectionLevel: 0,
  SearchSuggestEnabled: false,
  SpellcheckEnabled: false,
  SyncDisabled: true,
  TranslateEnabled: false,
};

/** With no link but loopback, Chromium tells pages that it is offline. If it cannot ask for the links, it does not. */
const ONLINE_SOURCE = `
#include <errno.h>
#include <linux/netlink.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

int socket(int family, int type, int protocol) {
  if (family != AF_NETLINK || protocol != NETLINK_ROUTE) return syscall(SYS_socket, family, type, protocol);
  errno = EAFNOSUPPORT;
  return -1;
}
`;

export const BROWSER_RECIPE: ImageRecipe = {
  from: 'base',
  packages: ['chromium', 'fonts-liberation', 'fonts-noto-core', 'fonts-noto-cjk', 'fonts-noto-color-emoji'],
  files: {
    [`${SERVICES_DIR}/browser`]: '',
    [`${SERVICES_DIR}/chromium`]: '',
    '/etc/chromium/policies/managed/quiet.json': `${JSON.stringify(POLICIES, undefined, 2)}\n`,
    // Debian's launcher, /usr/bin/chromium, reads this.
    '/etc/chromium.d/stockade': [
      `CHROMIUM_FLAGS="$CHROMIUM_FLAGS ${FLAGS.join(' ')} $STOCKADE_CHROMIUM_FLAGS"`,
      `export LD_PRELOAD="${ONLINE_LIBRARY} $LD_PRELOAD" LOCALDOMAIN=${CHROMIUM.searchDomain}`,
      '',
    ].join('\n'),
    '/tmp/online.c': ONLINE_SOURCE,
  },
  script: `
    cc -O2 -shared -fPIC -o ${ONLINE_LIBRARY} /tmp/online.c
    rm /tmp/online.c
    find /etc/chromium.d -type f ! -name stockade -delete
    ln -s ${CHROMIUM.trustPolicy} /etc/chromium/policies/managed/gate.json
    fc-cache
  `,
};
