import { expect, onTestFinished, test } from 'vitest';
import { output } from '../support/fixtures.ts';
import { useSandbox } from './shared-sandbox.ts';

export function memoryContract({ server, differs }) {
  const shared = useSandbox(server, { policy: 'small' });
  const leaveTraces = () =>
    shared().commands.run(
      'touch kept; pgrep sleep || setsid --fork sleep 600 >/dev/null 2>&1; until pgrep sleep; do :; done',
    );
  const traces = async (sandbox) => ({
    files: await sandbox.files.exists('kept'),
    processes: (await output(sandbox, 'pgrep -c sleep; true')) === '1\n',
  });

  differs('fork', async () => {
    await leaveTraces();
    const [fork] = await shared().fork();
    if (fork instanceof Error) throw fork;
    onTestFinished(() => fork.kill());
    return traces(fork);
  });

  test('a pause keeps files and processes', async () => {
    await leaveTraces();
    await shared().pause();
    await shared().connect();
    expect(await traces(shared())).toEqual({ files: true, processes: true });
  });
}
