import { PORTS, SHARE } from '../../core/microvm-briefing.ts';
import { MiB } from '../../core/units.ts';
import type { Plan } from './monitor-protocol.ts';

export const QEMU = '/usr/bin/qemu-system-x86_64';
export const VIRTIOFSD = '/usr/libexec/virtiofsd';
export const FILES_SOCKET = '/run/files.sock';

/** QEMU's descriptors, from 3 on. The last is the initramfs of a guest that boots. */
export const QEMU_FDS = ['qmp', 'monitor', 'ram', 'kvm', 'toGuest', 'fromGuest', 'attention', 'initramfs'] as const;
export type QemuFd = (typeof QEMU_FDS)[number];

const fd = (name: QemuFd): number => 3 + QEMU_FDS.indexOf(name);
/** QEMU takes such a path for the descriptor itself, and so needs no permission to open anything. */
const set = (name: QemuFd): string => `/dev/fdset/${fd(name)}`;

export const ramBytes = (memoryBytes: number): number => Math.floor(memoryBytes / MiB) * MiB;

function kernelOptions({ machine, tscKhz }: Plan): string[] {
  return [
    // With -no-reboot, a panic ends QEMU.
    ...['panic=-1', 'oops=panic', 'reboot=t'],
    // Pages that are free then hold zeros, which stored memory leaves out.
    ...['init_on_free=1', 'init_on_alloc=0'],
    // The guest's clock jumps whenever the host has frozen or restored it.
    ...['nowatchdog', 'rcupdate.rcu_cpu_stall_suppress=1', 'tsc=reliable'],
    ...['quiet', 'pci=off', 'cryptomgr.notests', 'transparent_hugepage=madvise', 'apparmor=0', 'audit=0'],
    ...(machine.emulated ? [`tsc_early_khz=${tscKhz}`, 'mitigations=off', 'no_timer_check'] : []),
  ];
}

export function qemuArguments(plan: Plan): string[] {
  const { cpus, memoryBytes, emulated } = plan.machine;
  const size = ramBytes(memoryBytes);
  const port = (name: keyof typeof PORTS, backEnd: string): string[] => [
    ...['-chardev', `${backEnd},id=${name}`],
    ...['-device', `virtserialport,chardev=${name},nr=${PORTS[name]}`],
  ];
  const donations = ['toGuest', 'fromGuest', 'attention', ...(emulated ? [] : ['kvm' as const])] as const;
  return [
    ...['-nodefaults', '-no-user-config', '-display', 'none', '-nic', 'none', '-no-reboot'],
    ...['-sandbox', 'on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny'],
    ...donations.flatMap((name) => ['-add-fd', `fd=${fd(name)},set=${fd(name)}`]),
    // The kernel finds its devices and processors through ACPI alone.
    '-machine',
    'microvm,acpi=on,pcie=off,usb=off,isa-serial=off,rtc=on,ioapic2=off,memory-backend=ram,mem-merge=off,dump-guest-core=off',
    ...['-accel', emulated ? 'tcg,tb-size=96' : `kvm,device=${set('kvm')}`],
    ...['-cpu', emulated ? 'max,vmx=off,svm=off,la57=off' : 'host,vmx=off,svm=off,pmu=off'],
    ...['-smp', String(cpus), '-m', `${size / MiB}M`],
    ...['-object', `memory-backend-file,id=ram,size=${size},mem-path=/proc/self/fd/${fd('ram')},share=on`],
    ...['-kernel', `/boot/vmlinuz-${plan.kernel}`, '-append', kernelOptions(plan).join(' ')],
    ...(plan.restore ? ['-incoming', 'defer'] : ['-initrd', `/proc/self/fd/${fd('initramfs')}`]),
    ...['-chardev', `socket,id=qmp,fd=${fd('qmp')}`, '-mon', 'chardev=qmp,mode=control'],
    ...['-global', 'virtio-mmio.force-legacy=false'],
    ...['-device', `virtio-serial-device,max_ports=${Object.keys(PORTS).length + 1}`],
    ...port('channel', `file,path=${set('fromGuest')},append=on,input-path=${set('toGuest')}`),
    ...port('attention', `file,path=/dev/null,append=on,input-path=${set('attention')}`),
    ...port('monitor', `socket,fd=${fd('monitor')}`),
    ...['-chardev', `socket,id=files,path=${FILES_SOCKET}`],
    ...['-device', `vhost-user-fs-device,chardev=files,tag=${SHARE.tag},queue-size=1024`],
  ];
}

/** Its listening socket is descriptor 3. */
export function virtiofsdArguments({ hasVolumes }: Pick<Plan, 'hasVolumes'>): string[] {
  return [
    ...['--fd=3', `--shared-dir=${SHARE.top}`, '--sandbox=chroot', '--modcaps=-mknod', '--seccomp=kill'],
    // Not --posix-acl: it changes the format of a request, which virtiofsd forgets when it is restored.
    ...['--xattr', '--killpriv-v2', '--announce-submounts', '--inode-file-handles=never', '--rlimit-nofile=0'],
    // Never --writeback: each write has reached the host when it returns, so freezing the guest loses none.
    `--cache=${hasVolumes ? 'auto' : 'always'}`,
    ...['--migration-mode=find-paths', '--migration-on-error=abort', '--log-level=warn'],
  ];
}
