import { beforeAll, expect, test } from 'vitest';
import { attempt } from '../../support/server.ts';
import { asRoot, PATIENCE_MS } from './guest.ts';
import { NEWER_RUNC } from './guest-recipe.ts';
import { create, stdoutOf, useService } from './service.ts';

// Ubuntu 24.04's runc, like Debian 13's, checks id maps, and its AppArmor keeps user namespaces from all who lack
// CAP_SYS_ADMIN. Debian's kernel has a switch for the same rule.
beforeAll(async () => {
  await asRoot(`ln -s ${NEWER_RUNC.program} /usr/local/sbin/runc && sysctl kernel.unprivileged_userns_clone=0`);
  return () => asRoot('rm /usr/local/sbin/runc && sysctl kernel.unprivileged_userns_clone=1');
});

useService(`
pools: []
policies:
  default: { limits: { memory: 128MiB } }
`);

test('with a newer runc and no unprivileged user namespaces, sandboxes start and keep their limits', async () => {
  expect(await asRoot('runc --version')).not.toBe(await asRoot('/usr/sbin/runc --version'));
  const [sandbox, strict] = await Promise.all([create(), create('strict')]);
  expect(await stdoutOf(sandbox, 'sudo id -u')).toBe('0');
  expect((await attempt(strict, 'touch /code/file')).stderr).toContain('Read-only file system');
  const { error } = await attempt(sandbox, 'dd if=/dev/zero of=/dev/null bs=300M count=1', { timeoutMs: PATIENCE_MS });
  expect(error).toContain('memory limit of 128MiB');
});
