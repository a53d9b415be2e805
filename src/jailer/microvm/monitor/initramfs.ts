import { readdirSync, readFileSync } from 'node:fs';
import { basename } from 'node:path';
import { GUEST_BUNDLE } from '../../../core/host-paths.ts';
import { PORTS, PREPARED, SHARE } from '../../../core/microvm-briefing.ts';
import { CAPTURE_RULES } from '../../capture.ffi.ts';
import { bundledProcess } from '../../oci-spec.ts';

/** Each after those that it needs. */
const MODULES = `virtio_mmio nfnetlink libcrc32c nf_tables nf_defrag_ipv4 nf_defrag_ipv6 nf_tproxy_ipv4 nf_tproxy_ipv6
  nft_tproxy`.split(/\s+/);

/** The first five close what a container's seccomp profile closes. */
const TUNABLES = {
  'kernel.modules_disabled': 1,
  'kernel.io_uring_disabled': 2,
  'kernel.unprivileged_bpf_disabled': 1,
  'kernel.perf_event_paranoid': 3,
  'user.max_user_namespaces': 0,
  'kernel.hostname': 'sandbox',
  'kernel.shm_rmid_forced': 1,
  // As in a container, a program may reserve more than its limit, and is stopped only when it uses it.
  'vm.overcommit_memory': 1,
  // What a program writes to a shared mapping is on the host within a second.
  'vm.dirty_expire_centisecs': 50,
  'vm.dirty_writeback_centisecs': 50,
};

const SEALED = 'nosuid,nodev,noexec';
const AGENT = bundledProcess('agent.cjs', 'microvm');

/** Its end is the kernel's panic. The agent is the first process of a pid namespace, and so sees no kernel thread. */
const INIT = `#!/busybox sh
set -e
/busybox mkdir -p /bin /proc /sys /dev ${SHARE.top} ${GUEST_BUNDLE} ${PREPARED.root} ${PREPARED.mounts}
/busybox mount -t proc proc /proc
/busybox --install -s /bin
mount -t sysfs sysfs /sys
mount -t devtmpfs dev /dev
for module in ${MODULES.join(' ')}; do [ ! -e /$module.ko.xz ] || insmod /$module.ko.xz; done
for port in ${Object.values(PORTS).join(' ')}; do
  until [ -e /dev/vport*p$port ]; do usleep 10000; done
  ln -s /dev/vport*p$port /dev/port$port
done
exec 0<>/dev/port${PORTS.monitor} 1>&0 2>&0
mount -t virtiofs ${SHARE.tag} ${SHARE.top}
mount -o bind ${SHARE.bundle} ${GUEST_BUNDLE}
chroot ${SHARE.top}/runtime /usr/sbin/nft "$(cat /rules)"
sysctl -qw ${Object.entries(TUNABLES)
  .map((pair) => pair.join('='))
  .join(' ')}
mount -t cgroup2 cgroup /sys/fs/cgroup
echo +memory +pids > /sys/fs/cgroup/cgroup.subtree_control
mkdir ${PREPARED.cgroup}

cd ${PREPARED.mounts}
mkdir proc sys dev .${GUEST_BUNDLE}
bind() { mount -o bind $1 $2; mount -o remount,bind,ro,$3 $2; }
bind /sys sys ${SEALED}
bind /sys/fs/cgroup sys/fs/cgroup ${SEALED}
bind ${GUEST_BUNDLE} .${GUEST_BUNDLE} nosuid,nodev
mount -t tmpfs -o nosuid,mode=755,size=64k,nr_inodes=256 tmpfs dev
mkdir dev/pts dev/shm
cp -a /dev/null /dev/zero /dev/full /dev/random /dev/urandom /dev/tty dev
ln -s pts/ptmx dev/ptmx
ln -s /proc/self/fd dev/fd
ln -s /proc/self/fd/0 dev/stdin
ln -s /proc/self/fd/1 dev/stdout
ln -s /proc/self/fd/2 dev/stderr
mount -t devpts -o nosuid,noexec,newinstance,ptmxmode=0666,mode=0620,gid=5,max=64 devpts dev/pts
mount -t tmpfs -o ${SEALED},mode=1777,nr_inodes=4096 shm dev/shm

rm /*.ko.xz
ulimit -n 65536
ulimit -c 0
exec unshare -p -f sh -ec '
  mount -t proc -o ${SEALED} proc proc
  mount -o bind proc/sys proc/sys
  mount -o remount,bind,ro,${SEALED} proc/sys
  mount -t proc proc /proc
  cd /
  exec env -i ${[...AGENT.env, ...AGENT.args].join(' ')}'
`;

/** One entry of a cpio archive in the "newc" format. All are programs of root's. */
function entry([name, content]: [string, Buffer | string], index: number): Buffer[] {
  const data = Buffer.from(content);
  const fields = [index + 1, 0o100755, 0, 0, 1, 0, data.length, 0, 0, 0, 0, name.length + 1, 0];
  const header = Buffer.from(`070701${fields.map((field) => field.toString(16).padStart(8, '0')).join('')}${name}\0`);
  return [header, data].flatMap((part) => [part, Buffer.alloc(-part.length & 3)]);
}

/** All that a guest needs until it has mounted the share. A module that is not found is part of the kernel. */
export function initramfs(kernel: string, tree = ''): Buffer {
  const dir = `${tree}/usr/lib/modules/${kernel}`;
  const modules = readdirSync(dir, { recursive: true, encoding: 'utf8' })
    .filter((path) => MODULES.includes(basename(path, '.ko.xz')))
    .map((path) => [basename(path), readFileSync(`${dir}/${path}`)]);
  const files: Record<string, Buffer | string> = {
    init: INIT,
    rules: CAPTURE_RULES,
    busybox: readFileSync(`${tree}/usr/bin/busybox`),
    ...Object.fromEntries(modules),
    'TRAILER!!!': '',
  };
  return Buffer.concat(Object.entries(files).flatMap(entry));
}
