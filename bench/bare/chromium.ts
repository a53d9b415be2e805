import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync, writeFileSync } from 'node:fs';
import { GUEST_USER } from '../../src/core/host-paths.ts';
import { builtWorkload, imagePath } from '../../src/setup/current-images.ts';
import type { Defer } from '../scope.ts';

/** Gives a program that is the `browser` image's Chromium, with its switches and fonts, and with no sandbox around it. */
export async function bareChromium(dir: string, defer: Defer): Promise<string> {
  const image = builtWorkload('browser')?.image;
  if (!image) throw new Error('The browser image has not been built');
  mkdirSync(`${dir}/view`, { recursive: true });
  const enter = [`${import.meta.dirname}/../floor/enter.sh`, `${imagePath(image)}/rootfs`, `${dir}/view`];
  // This holds the mounts, so that no launch pays for them.
  const holder = spawn('unshare', ['--mount', '--propagation=private', ...enter, 'sh', '-c', 'echo; exec cat'], {
    stdio: ['pipe', 'pipe', 'inherit'],
  });
  const exited = once(holder, 'exit');
  defer(() => holder.stdin.end() && exited);
  await Promise.race([once(holder.stdout, 'data'), exited]);
  const { uid, gid, home } = GUEST_USER;
  const chroot = `chroot --userspec=${uid}:${gid} /proc/${holder.pid}/root${dir}/view/root`;
  writeFileSync(`${dir}/chromium`, `#!/bin/sh\nHOME=${home} exec ${chroot} /usr/bin/chromium "$@"\n`, { mode: 0o755 });
  return `${dir}/chromium`;
}
