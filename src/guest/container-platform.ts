import { captureFrom } from './capture.ts';
import { listenForServers } from './channel-listener.ffi.ts';
import { closeOnExec } from './descriptors.ffi.ts';
import { LOCK_MARKS } from './marks.ffi.ts';
import type { Platform } from './platform.ts';

/** The sockets that the jailer made: for the channel, for captured TCP and for DNS. */
const FD = { channel: 3, tcp: 4, dns: 5 };

export function containerPlatform(): Platform {
  for (const fd of Object.values(FD)) closeOnExec(fd);
  return {
    listen: (serve) => listenForServers(FD.channel, serve),
    capture: (traffic) => captureFrom(FD, traffic),
    marks: LOCK_MARKS,
  };
}
