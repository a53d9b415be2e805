import { constants } from 'node:os';
import { AF, SOCK } from '../core/sockets.ffi.ts';

/**
 * The system calls that ordinary programs need. All else fails with EPERM: among them mounts, namespaces, `bpf`,
 * `io_uring`, keyrings, `userfaultfd`, `perf_event_open`, modules, clocks and file handles. Names that an
 * architecture lacks are skipped there.
 */
const ALLOWED = {
  files: `access chdir chmod chown close close_range copy_file_range creat dup dup2 dup3 faccessat faccessat2 fadvise64
    fallocate fchdir fchmod fchmodat fchmodat2 fchown fchownat fcntl fdatasync flock fstat fstatfs fsync ftruncate getcwd
    getdents getdents64 ioctl lchown link linkat lseek lstat mkdir mkdirat mknod mknodat newfstatat open openat openat2
    pipe pipe2 pread64 preadv preadv2 pwrite64 pwritev pwritev2 read readahead readlink readlinkat readv rename renameat
    renameat2 rmdir sendfile splice stat statfs statx symlink symlinkat sync sync_file_range syncfs tee truncate umask
    unlink unlinkat utime utimensat utimes futimesat write writev chroot`,
  attributes: `fgetxattr flistxattr fremovexattr fsetxattr getxattr lgetxattr listxattr llistxattr lremovexattr
    lsetxattr removexattr setxattr`,
  events: `epoll_create epoll_create1 epoll_ctl epoll_pwait epoll_pwait2 epoll_wait eventfd eventfd2 inotify_add_watch
    inotify_init inotify_init1 inotify_rm_watch poll ppoll pselect6 select signalfd signalfd4 timerfd_create
    timerfd_gettime timerfd_settime`,
  memory: `brk get_mempolicy madvise membarrier memfd_create mincore mlock mlock2 mlockall mmap mprotect mremap msync
    munlock munlockall munmap pkey_alloc pkey_free pkey_mprotect`,
  processes: `arch_prctl execve execveat exit exit_group fork futex futex_waitv get_robust_list getcpu getpgid getpgrp
    getpid getppid getpriority getrlimit getrusage getsid gettid ioprio_get ioprio_set pidfd_open pidfd_send_signal prctl
    process_vm_readv process_vm_writev ptrace restart_syscall rseq sched_get_priority_max
    sched_get_priority_min sched_getaffinity sched_getattr sched_getparam sched_getscheduler sched_rr_get_interval
    sched_setaffinity sched_setattr sched_setparam sched_setscheduler sched_yield set_robust_list set_tid_address setpgid
    setpriority setsid vfork wait4 waitid`,
  identity: `capget capset getegid geteuid getgid getgroups getresgid getresuid getuid setfsgid setfsuid setgid setgroups
    setregid setresgid setresuid setreuid setuid seccomp landlock_add_rule landlock_create_ruleset landlock_restrict_self`,
  signals: `alarm kill pause rt_sigaction rt_sigpending rt_sigprocmask rt_sigqueueinfo rt_sigreturn rt_sigsuspend
    rt_sigtimedwait rt_tgsigqueueinfo sigaltstack tgkill tkill`,
  time: `clock_getres clock_gettime clock_nanosleep getitimer gettimeofday nanosleep setitimer time timer_create
    timer_delete timer_getoverrun timer_gettime timer_settime times`,
  sockets: `accept accept4 bind connect getpeername getsockname getsockopt listen recvfrom recvmmsg recvmsg sendmmsg
    sendmsg sendto setsockopt shutdown`,
  ipc: `msgctl msgget msgrcv msgsnd semctl semget semop semtimedop shmat shmctl shmdt shmget mq_getsetattr mq_notify
    mq_open mq_timedreceive mq_timedsend mq_unlink`,
  system: 'getrandom sysinfo uname',
};

const PROTOCOL = { DEFAULT: 0, TCP: 6, UDP: 17, NETLINK_ROUTE: 0 };
const RLIMIT = { CORE: 4, COUNT: 16 };
const CLONE_NEW_ANYTHING = 0x7e02_0000;
const CLONE_NEWTIME = 0x80;
const PERSONALITY = { LINUX: 0, NO_RANDOMIZE: 0x4_0000, QUERY: 0xffff_ffff };

interface Condition {
  index: number;
  op: string;
  value: number;
  valueTwo?: number;
}

interface Rule {
  names: string[];
  action: string;
  args: Condition[];
  errnoRet?: number;
}

const is = (index: number, value: number): Condition => ({ index, op: 'SCMP_CMP_EQ', value });
const isNot = (index: number, value: number): Condition => ({ index, op: 'SCMP_CMP_NE', value });
const masked = (index: number, mask: number, result: number): Condition => ({
  index,
  op: 'SCMP_CMP_MASKED_EQ',
  value: mask,
  valueTwo: result,
});
const allow = (names: string, ...args: Condition[]): Rule => ({
  names: names.split(/\s+/),
  action: 'SCMP_ACT_ALLOW',
  args,
});
const fail = (names: string, errnoRet: number, ...args: Condition[]): Rule => ({
  ...allow(names, ...args),
  action: 'SCMP_ACT_ERRNO',
  errnoRet,
});

const internetSockets = [AF.INET, AF.INET6].flatMap((family) =>
  [
    [SOCK.STREAM, PROTOCOL.DEFAULT],
    [SOCK.STREAM, PROTOCOL.TCP],
    [SOCK.DGRAM, PROTOCOL.DEFAULT],
    [SOCK.DGRAM, PROTOCOL.UDP],
  ].map(([type = 0, protocol = 0]) => allow('socket', is(0, family), masked(1, SOCK.TYPE_MASK, type), is(2, protocol))),
);

/**
 * Any limit may be set but the one on core dumps, where a change reports success and does nothing. At any value
 * other than 1 the kernel would hand a crashed guest's memory to the host's core handler, which runs as root.
 */
const resourceLimits = [
  ...Array.from({ length: RLIMIT.COUNT }, (_, resource) => resource)
    .filter((resource) => resource !== RLIMIT.CORE)
    .flatMap((resource) => [allow('setrlimit', is(0, resource)), allow('prlimit64', is(1, resource))]),
  allow('prlimit64', is(1, RLIMIT.CORE), is(2, 0)),
  fail('prlimit64', 0, is(1, RLIMIT.CORE), isNot(2, 0)),
  fail('setrlimit', 0, is(0, RLIMIT.CORE)),
];

/** No other architecture is listed, so a call through the 32-bit or x32 tables ends its caller. */
export const SECCOMP_PROFILE = {
  defaultAction: 'SCMP_ACT_ERRNO',
  syscalls: [
    allow(Object.values(ALLOWED).join(' ')),
    allow('clone', masked(0, CLONE_NEW_ANYTHING, 0)),
    allow('unshare', masked(0, CLONE_NEW_ANYTHING | CLONE_NEWTIME, 0)),
    // A filter cannot see the flags of clone3. On ENOSYS, and only then, libc falls back to clone.
    fail('clone3', constants.errno.ENOSYS),
    ...Object.values(PERSONALITY).map((value) => allow('personality', is(0, value))),
    ...resourceLimits,
    allow('socket socketpair', is(0, AF.UNIX)),
    ...internetSockets,
    allow('socket', is(0, AF.NETLINK), is(2, PROTOCOL.NETLINK_ROUTE)),
    // sudo and PAM read this error as "the kernel has no audit", and any other as a reason to stop.
    fail('socket', constants.errno.EPROTONOSUPPORT, is(0, AF.NETLINK), isNot(2, PROTOCOL.NETLINK_ROUTE)),
  ],
};
