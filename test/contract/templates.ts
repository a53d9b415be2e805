import { Template } from 'e2b';
import { beforeAll, expect, test } from 'vitest';
import { output } from '../support/fixtures.ts';
import { useSandbox } from './shared-sandbox.ts';

const START = 'echo $E2B_SANDBOX_ID >/dev/shm/up; exec sleep 999';

export function templateContract({ server, differs }) {
  beforeAll(() => {
    const template = Template()
      .fromBaseImage()
      .runCmd('echo built >/etc/built; rm /usr/bin/jq', { user: 'root' })
      .setStartCmd(START, '[ -e /dev/shm/up ]');
    return Template.build(template, 'served', server.sdk);
  }, 180_000);
  const shared = useSandbox(server, { template: 'served' });

  test('a sandbox has what its template added and removed, and its start command is up', async () => {
    expect(await output(shared(), 'cat /etc/built; command -v jq; pgrep -cxf "sleep 999"')).toBe('built\n1\n');
  });

  differs('startCommand', async () => {
    const startedIn = await shared().files.read('/dev/shm/up');
    return startedIn === `${shared().sandboxId}\n` ? 'ran again' : 'carried on';
  });
}
