import { sha256 } from '../../../src/core/ids.ts';
import { BASE_IMAGE } from '../../../src/setup/base-recipe.ts';

/** An ordinary user with sudo. Her home is a second disk, made for each run. */
export const USER = { name: 'ada', uid: 1000, home: '/home/ada' };

/** In her home: this host's gVisor, for a test to put in its place. */
export const SPARE_TIERS = 'tiers';

/** Printed on the console, with the port's name, once a port is open. The kernel drops what arrives before that. */
export const PORT_IS_OPEN = 'login port open:';

/** Debian 13's runc, unpacked with its libraries beside the guest's own. */
export const NEWER_RUNC = { suite: 'trixie', root: '/opt/trixie', program: '/opt/trixie/usr/bin/runc' };

const NEWER_LIBRARIES = `${NEWER_RUNC.root}/usr/lib/x86_64-linux-gnu`;
const UNUSED_DRIVERS = ['gpu', 'iio', 'infiniband', 'media', 'net', 'scsi', 'staging', 'usb'];

/** A Debian 12 machine as it is after `stockade setup`, less the program. */
export const GUEST_RECIPE = {
  suite: 'bookworm',
  baseImage: BASE_IMAGE,
  newerRunc: NEWER_RUNC,
  packages: [
    ...['linux-image-amd64', 'initramfs-tools', 'systemd-sysv', 'udev', 'dbus', 'libpam-systemd', 'apparmor'],
    ...['openssh-server', 'sudo', 'procps', 'runc', 'e2fsprogs', 'libnftables1', 'patchelf'],
  ],
  dpkgOptions: [
    'force-unsafe-io',
    ...UNUSED_DRIVERS.map((name) => `path-exclude=/lib/modules/*/kernel/drivers/${name}/*/*`),
  ],
  /** Written before the packages are installed. */
  files: {
    '/etc/hostname': 'guest\n',
    '/etc/hosts': '127.0.0.1 localhost guest\n',
    '/etc/fstab': `/dev/vda / ext4 defaults 0 0\n/dev/vdb ${USER.home} ext4 defaults 0 0\n`,
    '/etc/initramfs-tools/conf.d/small': 'MODULES=list\nCOMPRESS=gzip\nRESUME=none\n',
    '/usr/share/initramfs-tools/modules.d/disk': 'virtio_pci\nvirtio_blk\nvirtio_console\next4\ncrc32c_generic\n',
    '/etc/sudoers.d/ada': `${USER.name} ALL=(ALL:ALL) NOPASSWD: ALL\n`,
    // The machine has no network, and only whoever started it can reach its serial ports.
    '/etc/ssh/sshd_config.d/serial.conf': 'PermitRootLogin yes\nPermitEmptyPasswords yes\nMaxSessions 50\n',
    '/etc/systemd/system/login-port@.service': [
      '[Unit]',
      'After=systemd-user-sessions.service systemd-logind.service',
      '[Service]',
      `ExecStart=sh -c 'mkdir -p /run/sshd; exec <>/dev/virtio-ports/%i >&0; echo ${PORT_IS_OPEN} %i >/dev/console; exec /usr/sbin/sshd -i'`,
      '[Install]',
      'WantedBy=multi-user.target',
      '',
    ].join('\n'),
  },
  /** Runs inside the new root. */
  script: `
    useradd --uid ${USER.uid} --shell /bin/bash ${USER.name}
    passwd --delete ${USER.name}
    passwd --delete root
    systemctl enable login-port@root login-port@${USER.name}
    systemctl mask ssh.service getty.target serial-getty@.service timers.target e2scrub_reap.service
    patchelf --set-interpreter ${NEWER_LIBRARIES}/ld-linux-x86-64.so.2 ${NEWER_RUNC.program}
    patchelf --force-rpath --set-rpath ${NEWER_LIBRARIES} ${NEWER_RUNC.program}
    ${NEWER_RUNC.program} --version
    rm -f /etc/apt/apt.conf.d/99mmdebstrap /etc/apt/sources.list /etc/apt/sources.list.d/*
  `,
};

export const GUEST_CACHE = '/var/cache/stockade-test';

/** Holds `kernel`, `initrd` and `root.ext4`. */
export const GUEST_DIR = `${GUEST_CACHE}/guest-${sha256(JSON.stringify(GUEST_RECIPE)).slice(0, 12)}`;
