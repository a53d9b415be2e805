import { closeSync, openSync, readFileSync } from 'node:fs';
import { onTestFinished } from 'vitest';
import { until } from '../../support/server.ts';
import { clientOf, sessionOn } from '../../support/sessions.ts';
import { allPids, readProc } from './pods.ts';

const BUDGET_TOKENS = 4000;
const CALL = { input: 50, output: 200 };

/** Adds the time, and what `command` prints, to a file for as long as it runs. */
export const ticking = (command = 'true') =>
  `while :; do echo "$EPOCHREALTIME $(${command})" >>/dev/shm/ticks; sleep 0.1; done`;

/** Watches the `ticking` process of a sandbox from the host, with no help from the cluster. */
export async function watchTicks(id) {
  const isIt = (pid) => readProc(pid, 'environ').includes(`E2B_SANDBOX_ID=${id}`);
  const open = () => {
    try {
      const pid = allPids().find((pid) => readProc(pid, 'cmdline').includes('/dev/shm/ticks') && isIt(pid));
      return pid && { pid, fd: openSync(`/proc/${pid}/root/dev/shm/ticks`, 'r') };
    } catch {
      return undefined;
    }
  };
  const { pid, fd } = await until(open, `${id} to tick`);
  onTestFinished(() => closeSync(fd));
  const ticks = () =>
    (readFileSync(`/proc/self/fd/${fd}`, 'utf8').match(/.+\n/g) ?? []).map((line) => ({
      atMs: Number.parseFloat(line) * 1000,
      said: line.slice(line.indexOf(' ') + 1).trim(),
    }));
  return { id, ticks, exists: () => readProc(pid, 'cmdline') !== '' };
}

const SCRIPT = `
spend() {
  until [ "$(curl -s -m 20 -o /dev/null -w '%{http_code}' -H "Authorization: Bearer $SESSION_TOKEN" \\
    --json '{"model":"paid/small","max_tokens":${CALL.output},"messages":[{"role":"user","content":"'$SESSION_ID'"}]}' \\
    $CONTROL_PLANE_URL/openai/v1/chat/completions)" = 402 ]; do sleep 0.1; done
  echo refused
}
for _ in 1 2 3; do spend & done
${ticking()}`;

/**
 * A hosted session that calls a model, three at once, until its budget refuses. Part of the way the provider holds its
 * answers until `resume`, so that a fault finds calls in flight and budget left.
 */
export async function startAgent(release, provider) {
  const agent = { budget: BUDGET_TOKENS, served: 0, held: 0 };
  const resumed = new Promise((resolve) => (agent.resume = resolve));
  onTestFinished(agent.resume);
  provider.script = async ({ body }) => {
    const usage = { input: CALL.input, output: body.max_tokens ?? body.max_completion_tokens };
    agent.served += usage.input + usage.output;
    if (agent.served > BUDGET_TOKENS / 4 && ++agent.held) await resumed;
    return { text: 'Hello', usage };
  };
  const request = { command: ['bash', '-c', SCRIPT], policy: 'spender', budget: { tokens: BUDGET_TOKENS } };
  const session = await sessionOn(release, request);
  agent.describe = () => clientOf(release).sessions.get(session.id);
  agent.first = await watchTicks(session.sandbox);
  await until(() => agent.held === 3, 'three calls in flight');
  return Object.assign(agent, { session });
}
