import { openSync } from 'node:fs';
import { openCapture } from '../../core/capture.ffi.ts';
import { BOOTED, PORTS } from '../../core/microvm-briefing.ts';
import { favour } from '../../core/priority.ffi.ts';
import { BootId } from '../boot-id.ffi.ts';
import { captureFrom } from '../capture.ts';
import { LOCK_MARKS } from '../marks.ffi.ts';
import { listenOnPipes } from '../pipe-listener.ts';
import type { Platform } from '../platform.ts';
import { onBriefings, say } from './briefings.ffi.ts';
import { Kernel } from './kernel.ffi.ts';
import { dropPrivileges } from './privileges.ffi.ts';
import { enterRoot } from './root.ffi.ts';

const INODE_PATROL_MS = 200;

/** It boots, is stored while it waits here, and gets its root in each copy. */
export async function prepare(): Promise<Platform> {
  const kernel = new Kernel();
  const [channel, attention] = [PORTS.channel, PORTS.attention].map((port) => openSync(`/dev/port${port}`, 'r+')) as [
    number,
    number,
  ];
  const [tcp, dns] = openCapture((fd) => fd) as [number, number];
  let privileged = (task: () => void): void => task();
  let cachedFiles = Infinity;
  const refresh = (nowMs: number, entropy: Buffer): void => {
    kernel.setTime(nowMs);
    kernel.reseed(entropy);
  };

  kernel.flush();
  kernel.joinCgroup();
  favour(process.pid);
  await new Promise<void>((resolve) => {
    onBriefings(({ id, nowMs, entropy, processes, root, hold = false, ...terms }) => {
      ({ cachedFiles } = terms);
      privileged(() => {
        refresh(nowMs, Buffer.from(entropy, 'hex'));
        if (processes) kernel.limitProcesses(processes);
        kernel.holdPrograms(hold);
      });
      if (root) {
        enterRoot(root);
        privileged = dropPrivileges(root.sudo);
        resolve();
      }
      say(id);
    });
    say(BOOTED);
  });

  // virtiofsd holds a descriptor for each inode in the guest's cache, and has only so many.
  let inUse = kernel.countInodes();
  setInterval(() => {
    const count = kernel.countInodes();
    inUse = Math.min(inUse, count);
    if (count < inUse + cachedFiles) return;
    privileged(() => kernel.dropInodes());
    inUse = kernel.countInodes();
  }, INODE_PATROL_MS);

  const bootId = new BootId();
  return {
    listen: (serve) => listenOnPipes({ input: channel, output: channel, attention }, serve),
    capture: (traffic) => captureFrom({ tcp, dns }, traffic),
    marks: LOCK_MARKS,
    renewIdentity: () => privileged(() => bootId.renew()),
    watchLimits: () => kernel.watchLimits(),
    settle: () => privileged(() => kernel.flush()),
    revive: ({ nowMs, entropy }) => privileged(() => refresh(nowMs, entropy)),
  };
}
