import { spawnSync } from 'node:child_process';
import { hostCommand } from './host-command.ts';

export const SERVER_ACCOUNT = 'stockade';

/** The account that a server runs as when root starts it. It has no home, no password and no shell. */
export async function ensureServerAccount(): Promise<{ uid: number; gid: number }> {
  if (spawnSync('getent', ['passwd', SERVER_ACCOUNT]).status !== 0) {
    await hostCommand([
      'useradd',
      '--system',
      '--user-group',
      '--home-dir=/nonexistent',
      '--shell=/usr/sbin/nologin',
      SERVER_ACCOUNT,
    ]);
  }
  const [, , uid, gid] = (await hostCommand(['getent', 'passwd', SERVER_ACCOUNT])).split(':');
  return { uid: Number(uid), gid: Number(gid) };
}
