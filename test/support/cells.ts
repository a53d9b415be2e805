import { Sandbox } from '@e2b/code-interpreter';
import { onTestFinished } from 'vitest';
import { until } from './server.ts';

export function createInterpreter(server, { policy = 'default', ...options } = {}) {
  return Sandbox.create({ ...server.sdk, ...options, metadata: { ...options.metadata, 'stockade.policy': policy } });
}

/** A sandbox of the code interpreter's SDK, for one test. */
export async function interpreterOn(server, options) {
  const sandbox = await createInterpreter(server, options);
  onTestFinished(() => sandbox.kill().catch(() => {}));
  return sandbox;
}

/** The value of a cell's last expression. It throws the cell's error. */
export async function resultOf(sandbox, code, options) {
  const { text, error } = await sandbox.runCode(code, options);
  if (error) throw new Error(error.traceback);
  return text;
}

/** Starts a cell, and waits for its first output. `ended` gives its execution, or what the SDK threw. */
export async function beginCell(sandbox, code, options) {
  let hasPrinted = false;
  const ended = sandbox.runCode(code, { ...options, onStdout: () => (hasPrinted = true) }).catch((error) => error);
  await until(() => hasPrinted, 'the cell to print');
  return { ended };
}

/** A request to the interpreter's port, with the sandbox's token unless `headers` are given. */
export function askInterpreter(server, sandbox, route, { body, headers, signal } = {}) {
  const [method, path] = route.split(' ');
  const target = { 'E2b-Sandbox-Id': sandbox.sandboxId, 'E2b-Sandbox-Port': '49999' };
  const tokens = headers ?? { 'X-Access-Token': sandbox.envdAccessToken };
  return fetch(server.url + path, { method, headers: { ...target, ...tokens }, body: JSON.stringify(body), signal });
}

/** Hangs up on a cell once it has printed. */
export async function hangUpOn(server, sandbox, body) {
  const response = await askInterpreter(server, sandbox, 'POST /execute', { body });
  for await (const chunk of response.body) if (Buffer.from(chunk).includes('"stdout"')) return;
  throw new Error('The cell ended by itself');
}
