import { execFileSync } from 'node:child_process';
import * as fs from 'node:fs';
import { findRuntime } from '../../src/core/tier-runtimes.ts';

const PUBLISH = `
  dpkg-deb -Znone --root-owner-group --build package runsc.deb
  index=main/binary-amd64/Packages
  mkdir -p dists/trixie/$(dirname $index)
  sum() { sha256sum <$1 | cut -c-64; }
  printf '%s\nFilename: runsc.deb\nSize: %s\nSHA256: %s\n' "$(cat package/DEBIAN/control)" $(stat -c%s runsc.deb) $(sum runsc.deb) >dists/trixie/$index
  cd dists/trixie
  printf 'Codename: trixie\nDate: %s\nArchitectures: amd64\nComponents: main\nSHA256:\n %s %s %s\n' "$(date -Ru)" $(sum $index) $(stat -c%s $index) $index |
    gpg --local-user "$1" --clearsign >InRelease
`;

/** A signed Debian mirror in a directory, with this host's runsc. `keyring` has the key `archive`, and not `stranger`. */
export class DebianMirror {
  dir = fs.mkdtempSync('/tmp/stockade-test-');
  url = `file://${this.dir}`;
  keyring = `${this.dir}/keyring.gpg`;

  constructor() {
    this.#sh(`
      mkdir -p -m 700 gnupg
      mkdir -p package/DEBIAN package/usr/bin
      install -m 4775 ${findRuntime('gvisor').root}/usr/bin/runsc package/usr/bin
      for name in archive stranger; do gpg --batch --passphrase '' --quick-generate-key $name ed25519; done
      gpg --export archive >keyring.gpg
    `);
  }

  publish(version, signer = 'archive') {
    const control = `Package: runsc\nVersion: ${version}\nArchitecture: amd64\nMaintainer: test\nDescription: test\n`;
    fs.writeFileSync(`${this.dir}/package/DEBIAN/control`, control);
    this.#sh(PUBLISH, signer);
  }

  destroy() {
    this.#sh('gpgconf --kill gpg-agent');
    fs.rmSync(this.dir, { recursive: true });
  }

  #sh(script, ...args) {
    const env = { PATH: process.env.PATH, GNUPGHOME: `${this.dir}/gnupg` };
    execFileSync('sh', ['-ec', script, 'sh', ...args], { cwd: this.dir, env, stdio: 'pipe' });
  }
}
