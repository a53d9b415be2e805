import { execFileSync } from 'node:child_process';
import * as fs from 'node:fs';
import { dirname } from 'node:path';
import { findRuntime } from '../../src/core/tier-runtimes.ts';

const PUBLISH = `
  index=main/binary-amd64/Packages
  mkdir -p dists/trixie/$(dirname $index)
  sum() { sha256sum <$1 | cut -c-64; }
  for tree in packages/*; do
    dpkg-deb -Znone --root-owner-group --build $tree $tree.deb >&2
    deb=$(basename $tree).deb
    mv $tree.deb $deb
    printf '%s\nFilename: %s\nSize: %s\nSHA256: %s\n\n' "$(cat $tree/DEBIAN/control)" $deb $(stat -c%s $deb) $(sum $deb)
  done >dists/trixie/$index
  cd dists/trixie
  printf 'Codename: trixie\nDate: %s\nArchitectures: amd64\nComponents: main\nSHA256:\n %s %s %s\n' "$(date -Ru)" $(sum $index) $(stat -c%s $index) $index |
    gpg --local-user "$1" --clearsign >InRelease
`;

/** A signed Debian mirror in a directory. `keyring` has the key `archive`, and not `stranger`. */
export class DebianMirror {
  dir = fs.mkdtempSync('/tmp/stockade-test-');
  url = `file://${this.dir}`;
  keyring = `${this.dir}/keyring.gpg`;

  constructor() {
    this.#sh(`
      mkdir -p -m 700 gnupg
      for name in archive stranger; do gpg --batch --passphrase '' --quick-generate-key $name ed25519; done
      gpg --export archive >keyring.gpg
    `);
  }

  /** Offers this host's runsc as that version. */
  publish(version, signer) {
    this.#sh(`install -D -m 4775 -t packages/runsc/usr/bin ${findRuntime('gvisor').root}/usr/bin/runsc`);
    this.offer({ runsc: {} }, version, signer);
  }

  /** Each package is its files by path, with any scripts under DEBIAN. */
  offer(packages, version = '1', signer = 'archive') {
    for (const [name, files] of Object.entries(packages)) {
      const control = `Package: ${name}\nVersion: ${version}\nArchitecture: amd64\nMaintainer: test\nDescription: test\n`;
      for (const [path, text] of Object.entries({ 'DEBIAN/control': control, ...files })) {
        const file = `${this.dir}/packages/${name}/${path}`;
        fs.mkdirSync(dirname(file), { recursive: true });
        fs.writeFileSync(file, text, { mode: 0o755 });
      }
    }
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
