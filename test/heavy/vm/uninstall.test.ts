import { expect, test } from 'vitest';
import { NVM_BIN } from '../nvm.ts';
import { asRoot } from './guest.ts';
import { USER } from './guest-recipe.ts';
import { installService } from './service.ts';

// This file comes last, since it takes the guest's images away.
test('uninstalling takes the unit, the account and all that set-up made', async () => {
  await installService();
  await asRoot(`PATH=${USER.home}/${NVM_BIN}:$PATH stockade uninstall --yes`);
  const paths = '/sys/fs/cgroup/stockade* /var/lib/stockade /run/stockade /srv/stockade /etc/default/stockade';
  expect(await asRoot(`ls -d ${paths}; find /etc/systemd -name 'stockade*'; getent passwd stockade; true`)).toBe('');
});
