import { libcCall } from './libc.ffi.ts';

export const socket = libcCall('socket', 'int', 'int, int, int');
export const bind = libcCall('bind', 'int', 'int, void*, int');
export const listen = libcCall('listen', 'int', 'int, int');
export const connect = libcCall('connect', 'int', 'int, void*, int');
export const accept = libcCall('accept4', 'int', 'int, void*, void*, int');
export const setsockopt = libcCall('setsockopt', 'int', 'int, int, int, void*, int');
export const sendmsg = libcCall('sendmsg', 'long', 'int, void*, int');
export const recvmsg = libcCall('recvmsg', 'long', 'int, void*, int');

export const AF = { UNIX: 1, INET: 2, INET6: 10, NETLINK: 16 };
export const SOCK = { STREAM: 1, DGRAM: 2, TYPE_MASK: 0xf };
