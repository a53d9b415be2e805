import { chownSync } from 'node:fs';
import type { ChannelPipes } from '../core/host-paths.ts';
import { libcCall } from '../core/libc.ffi.ts';

const mkfifo = libcCall('mkfifo', 'int', 'str, int');

/** The runtime gets them as descriptors that root has opened. */
export function makePipes(serverUid: number, pipes: ChannelPipes): void {
  for (const path of Object.values(pipes)) {
    mkfifo(path, 0o600);
    chownSync(path, serverUid, 0);
  }
}
