import { certificatesIn } from './certificates.ts';
import { expandHome, type HostView } from './host-view.ts';
import { npmSettings } from './registries/npm-settings.ts';
import { pipSettings } from './registries/pip-settings.ts';

/** Debian's, Fedora's and SUSE's. */
const SYSTEM_BUNDLES = [
  '/etc/ssl/certs/ca-certificates.crt',
  '/etc/pki/tls/certs/ca-bundle.crt',
  '/etc/ssl/ca-bundle.pem',
];

/** The CAs that the host's own clients trust. They are not parsed, which would slow every start: TLS skips a bad one. */
export function hostCertificates(host: HostView): string[] {
  const npm = npmSettings(host);
  const { NODE_EXTRA_CA_CERTS, SSL_CERT_FILE } = host.env;
  const named = [NODE_EXTRA_CA_CERTS, SSL_CERT_FILE, npm.get('cafile'), pipSettings(host).get('cert')];
  const files = new Set([...SYSTEM_BUNDLES, ...named.map((path) => expandHome(path, host))]);
  return [...[...files].map(host.read), npm.get('ca') ?? '', npm.get('ca[]') ?? ''].flatMap(certificatesIn);
}
