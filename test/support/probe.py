"""Runs inside a sandbox. Tries each thing that should be barred, and prints what the kernel said, as JSON."""
import ctypes
import errno
import json
import os
import platform
import resource
import socket

libc = ctypes.CDLL(None, use_errno=True)
ARM = platform.machine() == 'aarch64'


def call(x86, arm, *args):
    result = libc.syscall(arm if ARM else x86, *[ctypes.c_long(a) if isinstance(a, int) else a for a in args])
    return 'allowed' if result >= 0 else errno.errorcode[ctypes.get_errno()]


def attempt(action):
    try:
        action()
        return 'allowed'
    except OSError as error:
        return errno.errorcode[error.errno]


def opens(*args):
    return attempt(lambda: socket.socket(*args).close())


def writes(path):
    return attempt(lambda: os.close(os.open(path, os.O_WRONLY | os.O_CREAT)))


def core_limit_after_lowering():
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    return resource.getrlimit(resource.RLIMIT_CORE)


NEW_USER, FS = 0x10000000, 0x200

# The arguments are invalid on purpose. With no filter each call would fail too, but with another error than EPERM.
print(json.dumps({
    'calls': {
        'unshare': call(272, 97, NEW_USER | 1),
        'clone': call(56, 220, NEW_USER | FS, 0, 0, 0, 0),
        'setns': call(308, 268, -1, 0),
        'mount': call(165, 40, 0, 0, 0, 0, 0),
        'umount2': call(166, 39, 0, -1),
        'open_tree': call(428, 428, -1, 0, 0),
        'mount_setattr': call(442, 442, -1, 0, -1, 0, 0),
        'bpf': call(321, 280, -1, 0, 0),
        'io_uring_setup': call(425, 425, 0, 0),
        'keyctl': call(250, 219, -1, 0, 0, 0, 0),
        'add_key': call(248, 217, 0, 0, 0, 0, 0),
        'userfaultfd': call(323, 282, -1),
        'perf_event_open': call(298, 241, 0, 0, 0, 0, -1),
        'name_to_handle_at': call(303, 264, -1, 0, 0, 0, -1),
    },
    'clone3': call(435, 435, 0, 0),
    'barredSockets': {
        'packet': opens(socket.AF_PACKET, socket.SOCK_RAW),
        'raw': opens(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_ICMP),
        'ping': opens(socket.AF_INET, socket.SOCK_DGRAM, socket.IPPROTO_ICMP),
        'sctp': opens(socket.AF_INET, socket.SOCK_STREAM, 132),
        'mptcp': opens(socket.AF_INET6, socket.SOCK_STREAM, 262),
        'vsock': opens(40, socket.SOCK_STREAM),
        'crypto': opens(38, socket.SOCK_SEQPACKET),
    },
    'barredNetlink': [opens(socket.AF_NETLINK, socket.SOCK_RAW, protocol) for protocol in (4, 6, 12, 15, 16)],
    'ordinarySockets': [
        opens(socket.AF_UNIX, socket.SOCK_STREAM),
        opens(socket.AF_INET, socket.SOCK_STREAM),
        opens(socket.AF_INET, socket.SOCK_DGRAM),
        opens(socket.AF_NETLINK, socket.SOCK_RAW, 0),
    ],
    'interfaces': [name for _, name in socket.if_nameindex()],
    'device': attempt(lambda: os.mknod('/tmp/device', 0o20600, os.makedev(1, 3))),
    'writes': {path: writes(path) for path in ['/.stockade/agent.cjs', '/.stockade/new', '/sys/new', '/proc/sys/kernel/hostname']},
    'cgroupWrites': sorted({writes(os.path.join(top, 'new')) for top, _, _ in os.walk('/sys/fs/cgroup')}),
    'agent': [attempt(lambda: os.open('/proc/1/mem', os.O_RDONLY)), attempt(lambda: os.readlink('/proc/1/fd/3'))],
    'coreLimit': core_limit_after_lowering(),
}))
