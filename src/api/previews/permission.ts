import type { ServerResponse } from 'node:http';
import { abort } from '../../core/splice.ts';
import { type Action, type Decision, decide, enforce } from '../../policy/decide.ts';
import type { Sandbox } from '../../sandboxes/sandbox.ts';
import { isCurrent, type Pass } from './passes.ts';

const PASS_CHECK_MS = 1000;

const action = ({ record }: Sandbox, port: number, withToken: boolean): Action => ({
  type: 'preview',
  caller: record.network,
  port,
  withToken,
});

export function mayPreview(sandbox: Sandbox, port: number, withToken: boolean): boolean {
  return decide(sandbox.record.policy, action(sandbox, port, withToken)).verdict === 'allow';
}

export function enforcePreview(sandbox: Sandbox, port: number, withToken: boolean): Decision {
  return enforce(sandbox.record.policy, action(sandbox, port, withToken));
}

/** Cuts the client's connection when the policy, or the pass that it came by, no longer allows it. */
export function whileAllowed(
  response: ServerResponse,
  sandbox: Sandbox,
  port: number,
  withToken: boolean,
  pass?: Pass,
): void {
  const check = (): void => {
    if (!mayPreview(sandbox, port, withToken) || (pass && !isCurrent(pass))) abort(response.req.socket);
  };
  const stopFollowing = sandbox.onTerms(check);
  const timer = pass && setInterval(check, PASS_CHECK_MS).unref();
  response.once('close', () => {
    stopFollowing();
    clearInterval(timer);
  });
}
