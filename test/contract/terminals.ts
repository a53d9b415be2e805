import { expect, test } from 'vitest';
import { until } from '../support/server.ts';
import { useSandbox } from './shared-sandbox.ts';

function screen() {
  let text = '';
  return {
    onData: (bytes) => void (text += Buffer.from(bytes)),
    shows: (wanted) => until(() => text.includes(wanted), `"${wanted}" in ${JSON.stringify(text)}`),
  };
}

export function terminalContract({ server, differs }) {
  const shared = useSandbox(server);

  test('a terminal has its size, can be resized, takes Ctrl-C and ends with its shell', async () => {
    const sandbox = shared();
    const { onData, shows } = screen();
    const terminal = await sandbox.pty.create({ cols: 91, rows: 17, onData, envs: { WHO: 'me' } });
    const type = (text) => sandbox.pty.sendInput(terminal.pid, Buffer.from(text));
    await type('echo "$(stty size) $TERM $WHO $(sudo whoami)"\n');
    await shows('17 91 xterm-256color me root');
    await sandbox.pty.resize(terminal.pid, { cols: 120, rows: 40 });
    await type("sh -c 'stty size; exec sleep 300'\n");
    await shows('40 120');
    await type('\x03');
    await type('exit $?\n');
    expect(await terminal.wait().catch((error) => error.exitCode)).toBe(130);
  });

  differs('controllingTerminal', async () => {
    const { onData, shows } = screen();
    const terminal = await shared().pty.create({ cols: 80, rows: 24, onData });
    await shared().pty.sendInput(terminal.pid, Buffer.from('echo $((6 * 7)) >/dev/tty; exit\n'));
    if ((await terminal.wait().catch((error) => error.result)).exitCode !== 0) return 'failed';
    await shows('42');
    return 'opened';
  });

  test('a terminal outlives its client, and is killed with its jobs', async () => {
    const sandbox = shared();
    const terminal = await sandbox.pty.create({ cols: 80, rows: 24, onData() {} });
    await sandbox.pty.sendInput(terminal.pid, Buffer.from('KEPT=yes; nohup sleep 300 &\n'));
    await terminal.disconnect();
    const { onData, shows } = screen();
    await sandbox.pty.connect(terminal.pid, { onData });
    await sandbox.pty.sendInput(terminal.pid, Buffer.from('echo kept:$KEPT\n'));
    await shows('kept:yes');
    await expect(sandbox.commands.sendStdin(terminal.pid, 'x')).rejects.toThrow('reads a terminal');
    expect(await sandbox.pty.kill(terminal.pid)).toBe(true);
    await until(
      async () => (await sandbox.commands.run('pgrep -c sleep || true')).stdout === '0\n',
      'its job to be gone',
    );
  });
}
