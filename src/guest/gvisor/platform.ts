import { BootId } from '../boot-id.ffi.ts';
import { captureFrom } from '../capture.ts';
import { listenOnPipes } from '../pipe-listener.ts';
import type { Prepare } from '../platform.ts';
import { natTable } from './nat-table.ts';
import { limitProcesses, RSS_MARKS, shedPrivileges } from './privileges.ffi.ts';
import { openCapture, originalDestination, replaceTable, sendPackets } from './sockets.ffi.ts';
import { wakingPackets } from './stale-connections.ts';

const PIPES = { input: 3, output: 4, attention: 5 };

/** The sentry takes its time and its entropy from the host at each use, so a restore needs neither to be set. */
export const prepare: Prepare = async ([processes, account]) => {
  limitProcesses(Number(processes));
  const sockets = openCapture();
  // Now, while it may mount, and so that the mount is in any mount namespace that is made later.
  const bootId = new BootId();
  bootId.renew();
  shedPrivileges({ staysRoot: account === 'root' });
  replaceTable(natTable());
  return {
    listen: (serve) => listenOnPipes(PIPES, serve),
    capture: (traffic) => captureFrom(sockets, traffic, originalDestination),
    marks: RSS_MARKS,
    lacksSetuid: true,
    renewIdentity: () => bootId.renew(),
    revive({ restored }) {
      if (!restored) return;
      sendPackets(wakingPackets());
      replaceTable(natTable());
    },
  };
};
