import { BootId } from '../boot-id.ffi.ts';
import { captureFrom } from '../capture.ts';
import { listenOnPipes } from '../pipe-listener.ts';
import type { Prepare } from '../platform.ts';
import { renewEventPoll } from './event-poll.ffi.ts';
import { natTable } from './nat-table.ts';
import { RSS_MARKS, shedPrivileges, underProcessLimit } from './privileges.ffi.ts';
import { openCapture, originalDestination, replaceTable, sendPacket } from './sockets.ffi.ts';
import { wakingPackets } from './stale-connections.ts';
import { removeStandIns, standInForDeleted } from './stand-in-files.ts';

const PIPES = { input: 3, output: 4, attention: 5 };

/** The sentry takes its time and its entropy from the host at each use, so a restore needs neither to be set. */
export const prepare: Prepare = async ([account]) => {
  const { raw, ...sockets } = openCapture();
  replaceTable(raw, natTable());
  // The files of a checkpoint may be booted without its memory.
  removeStandIns();
  // Now, while it may mount, and so that the mount is in any mount namespace that is made later.
  const bootId = new BootId();
  bootId.renew();
  shedPrivileges({ staysRoot: account === 'root' });
  return {
    listen: (serve) => listenOnPipes(PIPES, serve),
    capture: (traffic) => captureFrom(sockets, traffic, originalDestination),
    marks: RSS_MARKS,
    aroundSpawn: underProcessLimit,
    lacksSetuid: true,
    lacksResizeSignal: true,
    settle: standInForDeleted,
    renewIdentity: () => bootId.renew(),
    revive({ restored }) {
      removeStandIns();
      if (!restored) return;
      renewEventPoll();
      for (const packet of wakingPackets()) sendPacket(raw, packet);
      replaceTable(raw, natTable());
    },
  };
};
