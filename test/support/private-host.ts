import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import * as fs from 'node:fs';
import { hostPaths } from '../../src/core/host-paths.ts';
import { CURRENT_FILE, imagePath, requireImages } from '../../src/setup/current-images.ts';
import { run, STOCKADE, until } from './server.ts';

/** It copies a small Debian in place of fetching one, and then does what the test has put in `mirror.sh`. */
const mmdebstrap = (dir) => `#!/bin/sh -e
shift $(($# - 2))
cp -a ${dir}/seed "$1"
cd "$1"
mkdir etc/apt etc/sudoers.d var/lib/dpkg/alternatives
ln -s /usr/bin/true usr/sbin/groupadd
ln -s /usr/bin/true usr/sbin/useradd
. ${dir}/mirror.sh
`;

const ENTER = `
  mount --bind -o ro "$2" "$1/seed"
  mount --bind "$1/mmdebstrap" "$(command -v mmdebstrap)"
  mount --bind ${hostPaths.idRanges} "$1/run/id-ranges"
  mount --rbind "$1/run" ${hostPaths.run}
  mount --rbind "$1" "$3"
  mount --bind "$1/lib" ${hostPaths.lib}
  echo ready
  exec cat
`;

/** A mount namespace in which Stockade has never run, so that its images can be replaced. Only id ranges are shared. */
export class PrivateHost {
  env = { STOCKADE_DEBIAN_MIRROR: 'http://127.0.0.1:1/debian' };

  async start() {
    // This filesystem is known to suit.
    this.dir = fs.mkdtempSync(`${hostPaths.lib}/test-`);
    this.home = fs.mkdtempSync('/tmp/stockade-test-');
    fs.mkdirSync(hostPaths.idRanges, { recursive: true, mode: 0o700 });
    for (const name of ['seed', 'lib', 'run/id-ranges']) fs.mkdirSync(`${this.dir}/${name}`, { recursive: true });
    const inside = `${this.home}/host`;
    fs.mkdirSync(inside);
    fs.writeFileSync(`${this.dir}/mmdebstrap`, mmdebstrap(inside), { mode: 0o755 });
    this.mirrorDoes('');
    const seed = `${imagePath(requireImages().images.minimal)}/rootfs`;
    this.holder = spawn('unshare', ['--mount', 'sh', '-ec', ENTER, 'sh', this.dir, seed, inside], {
      stdio: ['pipe', 'pipe', 'inherit'],
    });
    await once(this.holder.stdout, 'data');
    this.via = ['nsenter', `--mount=/proc/${this.holder.pid}/ns/mnt`];
  }

  /** Where a path of that host can be reached from this one. */
  path(path) {
    return `/proc/${this.holder.pid}/root${path}`;
  }

  /** Shell that ends each bootstrap, in the new root. */
  mirrorDoes(script) {
    fs.writeFileSync(`${this.dir}/mirror.sh`, script);
  }

  sh(script) {
    return execFileSync(this.via[0], [...this.via.slice(1), 'sh', '-ec', script], { encoding: 'utf8' });
  }

  cli(args, env) {
    return run(this.via[0], [...this.via.slice(1), STOCKADE, ...args], {
      env: { HOME: this.home, ...this.env, ...env },
    });
  }

  get current() {
    return JSON.parse(fs.readFileSync(this.path(CURRENT_FILE), 'utf8'));
  }

  /** Drafts too. */
  get images() {
    return fs.readdirSync(this.path(hostPaths.images)).filter((name) => !/\.(json|sizes)$/.test(name));
  }

  /** Runs a set-up that must succeed, and waits for what it deletes in the background. Gives what it said. */
  async setup(args = [], env = {}) {
    const { status, stderr } = await this.cli(['setup', ...args], env);
    if (status !== 0) throw new Error(stderr);
    await until(() => !this.images.some((name) => name.startsWith('.draft')), 'old images to be deleted', 50_000);
    return stderr;
  }

  /** Makes the last switch an hour old. */
  letTimePass() {
    const then = new Date(Date.now() - 3_600_000);
    fs.utimesSync(this.path(CURRENT_FILE), then, then);
  }

  async destroy() {
    this.holder.stdin.end();
    await once(this.holder, 'exit');
    for (const dir of [this.dir, this.home]) fs.rmSync(dir, { recursive: true });
  }
}
