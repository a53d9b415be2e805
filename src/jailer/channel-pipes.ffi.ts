import { chownSync, openSync } from 'node:fs';
import { type ChannelPipes, PIPE_BYTES } from '../core/host-paths.ts';
import { fcntl, libcCall } from '../core/libc.ffi.ts';

const mkfifo = libcCall('mkfifo', 'int', 'str, int');
const F_SETPIPE_SZ = 1031;

/**
 * Makes the pipes, and gives the runtime's ends. Each is open both ways, so the guest notices nothing when a server goes.
 * The server sees the guest's end when the last copy of these is closed.
 */
export function openPipes(
  serverUid: number,
  pipes: ChannelPipes,
  using: (fd: number) => number,
): Record<keyof ChannelPipes, number> {
  const open = (path: string, bytes: number): number => {
    mkfifo(path, 0o600);
    chownSync(path, serverUid, 0);
    const fd = using(openSync(path, 'r+'));
    fcntl(fd, F_SETPIPE_SZ, bytes);
    return fd;
  };
  return {
    toGuest: open(pipes.toGuest, PIPE_BYTES),
    fromGuest: open(pipes.fromGuest, PIPE_BYTES),
    attention: open(pipes.attention, 4096),
  };
}
