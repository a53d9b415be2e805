import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { dirname } from 'node:path';
import type { GuestSettings } from '../channel/protocol.ts';
import { tolerating } from '../core/errors.ts';

/** It can be written under every policy. */
const OWN_DIR = '/var/tmp/.stockade';
const SYSTEM_BUNDLE = '/etc/ssl/certs/ca-certificates.crt';
const MARK = "# Stockade's gate\n";
/** These replace a program's own list of CAs, where Node's adds to it. */
const BUNDLE_VARIABLES = [
  'SSL_CERT_FILE',
  'REQUESTS_CA_BUNDLE',
  'CURL_CA_BUNDLE',
  'GIT_SSL_CAINFO',
  'PIP_CERT',
  'AWS_CA_BUNDLE',
];
const BROWSERS = ['/etc/chromium', '/etc/opt/chrome', '/etc/opt/chrome_for_testing'];

/** Gives the path, or undefined where the root is read-only or the agent is not root. */
function place(path: string, text: string): string | undefined {
  return tolerating(['EROFS', 'EACCES', 'EPERM', 'ENOENT'], () => {
    mkdirSync(dirname(path), { recursive: true });
    writeFileSync(path, text);
    return path;
  });
}

/** Files serve programs under sudo, and variables those that bring their own list of CAs. */
function trust(authority: string): Record<string, string> {
  const [others] = (tolerating(['ENOENT'], () => readFileSync(SYSTEM_BUNDLE, 'utf8')) ?? '').split(MARK);
  const all = `${others}${MARK}${authority}`;
  const bundle = place(SYSTEM_BUNDLE, all) ?? place(`${OWN_DIR}/bundle.pem`, all) ?? SYSTEM_BUNDLE;
  // The system's bundle is made anew from here whenever a package asks for that.
  place('/usr/local/share/ca-certificates/stockade.crt', authority);
  const policy = JSON.stringify({ CACertificates: [authority.replace(/-----[A-Z ]+-----|\s/g, '')] });
  for (const dir of BROWSERS) place(`${dir}/policies/managed/stockade.json`, policy);
  return {
    ...Object.fromEntries(BUNDLE_VARIABLES.map((name) => [name, bundle])),
    NODE_EXTRA_CA_CERTS: place(`${OWN_DIR}/ca.pem`, authority) ?? bundle,
  };
}

/** Writes what the policy needs, and gives the variables that commands are to have. */
export function applySettings({ env, files, authority }: GuestSettings): Record<string, string> {
  for (const [path, text] of Object.entries(files)) place(path, text);
  return { ...(authority && trust(authority)), ...env };
}
