import { spawn } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { on, once } from 'node:events';
import { mkdirSync } from 'node:fs';
import WebSocket from 'ws';
import { until } from '#test-server';
import { PACKAGE_PATH } from '../installation.ts';
import type { Defer } from '../scope.ts';
import type { Bench } from '../section.ts';

/** The benchmark has a network of its own. */
const ADDRESS = '127.0.0.1:8888';
const TIMEOUT_MS = 60_000;

/** Debian's Jupyter Server with one Python kernel, and no sandbox. What it gives runs a cell, and gives its value. */
export async function startJupyter(
  { scratch, signal }: Bench,
  defer: Defer,
): Promise<(code: string) => Promise<string>> {
  const home = `${scratch}/jupyter`;
  mkdirSync(home);
  const token = randomUUID();
  const headers = { Authorization: `token ${token}` };
  // At its default rate it would drop the answers of so many cells.
  const flags = ['--allow-root', '--no-browser', '--ip=127.0.0.1', '--port=8888', '--ServerApp.iopub_msg_rate_limit=0'];
  const env = { PATH: PACKAGE_PATH, HOME: home, JUPYTER_TOKEN: token };
  const server = spawn('setpriv', ['--pdeathsig=TERM', 'jupyter-server', ...flags], {
    cwd: home,
    env,
    stdio: 'ignore',
  });
  const exited = once(server, 'exit');
  defer(() => server.kill() && exited);
  const startKernel = async (): Promise<string | undefined> => {
    signal.throwIfAborted();
    if (server.exitCode !== null) throw new Error(`Jupyter Server exited with ${server.exitCode}`);
    const response = await fetch(`http://${ADDRESS}/api/kernels`, { method: 'POST', headers }).catch(() => undefined);
    if (response?.ok === false) throw new Error(`Jupyter Server started no kernel: ${await response.text()}`);
    return response && ((await response.json()) as { id: string }).id;
  };
  const kernel = await until(startKernel, 'Jupyter Server to answer', TIMEOUT_MS);
  const socket = new WebSocket(`ws://${ADDRESS}/api/kernels/${kernel}/channels`, { headers });
  defer(() => socket.terminate());
  await once(socket, 'open', { signal });
  const session = randomUUID();
  return async (code) => {
    const header = { msg_id: randomUUID(), msg_type: 'execute_request', session, username: '', version: '5.3' };
    const replies = on(socket, 'message', { signal });
    socket.send(
      JSON.stringify({ channel: 'shell', header, parent_header: {}, metadata: {}, content: { code, silent: false } }),
    );
    let value = '';
    for await (const [text] of replies) {
      const { parent_header: parent, msg_type: type, content } = JSON.parse(String(text));
      if (parent.msg_id !== header.msg_id) continue;
      if (type === 'execute_result') value = content.data['text/plain'];
      if (content.execution_state === 'idle') break;
    }
    return value;
  };
}
