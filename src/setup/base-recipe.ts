import { SUITE } from '../config/registries/apt-settings.ts';
import { GUEST_USER } from '../core/host-paths.ts';
import { sha256 } from '../core/ids.ts';

const { name, uid, gid } = GUEST_USER;

/** What the `base` image is. Its directories are named by a hash of this, so a change builds a new one. */
export const BASE_RECIPE = {
  suite: SUITE,
  packages: [
    ...['python3', 'python-is-python3', 'python3-pip', 'python3-venv', 'python3-dev', 'nodejs', 'npm'],
    ...['build-essential', 'pkgconf', 'git', 'curl', 'ca-certificates', 'jq', 'sudo'],
    ...['procps', 'iproute2', 'less', 'file', 'unzip', 'xz-utils', 'netbase'],
  ],
  dpkgOptions: ['force-unsafe-io', 'path-exclude=/usr/share/man/man*/*', 'path-exclude=/usr/share/locale/*/*'],
  /** Runs inside the new root, before `files` are written. */
  script: `
    groupadd --gid ${gid} ${name}
    useradd --uid ${uid} --gid ${gid} --groups sudo --create-home --shell /bin/bash ${name}
    rm -f /usr/lib/python3*/EXTERNALLY-MANAGED /etc/apt/apt.conf.d/99mmdebstrap /etc/resolv.conf /etc/hostname
    rm -f /home/${name}/.bash_logout
    mkdir -p /code
    find /usr/local /code -type d -exec chmod 0777 {} +
  `,
  files: {
    '/etc/hostname': 'sandbox\n',
    '/etc/hosts': '127.0.0.1 localhost sandbox\n::1 localhost ip6-localhost\n',
    '/etc/resolv.conf': 'nameserver 127.0.0.1\n',
    '/etc/sudoers.d/user': `${name} ALL=(ALL:ALL) NOPASSWD: ALL\n`,
    '/etc/pip.conf': '[global]\nbreak-system-packages = true\n',
    // Every command is a login shell. Debian's own profile starts a process to choose a PATH, and drops the caller's.
    '/etc/profile': [
      'if [ -n "$PS1" ] && [ -n "$BASH" ]; then . /etc/bash.bashrc; fi',
      'for script in /etc/profile.d/*.sh; do if [ -r "$script" ]; then . "$script"; fi; done',
      'unset script',
      '',
    ].join('\n'),
  },
};

/** How the name of each build of this recipe starts. */
export const BASE_IMAGE = `base-${sha256(JSON.stringify(BASE_RECIPE)).slice(0, 12)}`;
