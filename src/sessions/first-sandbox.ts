import { type Caller, mayPick, requireRole } from '../access/caller.ts';
import { StockadeError } from '../core/errors.ts';
import { randomHex } from '../core/ids.ts';
import type { SessionRequest } from '../core/session-shapes.ts';
import { isAtLeast } from '../core/tiers.ts';
import { enforce } from '../policy/decide.ts';
import { grantsBroker, type Policy } from '../policy/policy.ts';
import { mountsOf } from '../sandboxes/memory.ts';
import { defaultUserOf, type Sandbox } from '../sandboxes/sandbox.ts';
import { newKey } from '../secrets/cipher.ts';
import { sandboxTerms } from './sandbox-terms.ts';
import type { SessionRecord } from './session-record.ts';
import type { SessionsParts } from './sessions.ts';

const AGENT_POLICY = 'agent';
const USUAL_RESTARTS = 3;

/** An agent wants a model, so a default policy that grants nothing of the broker's gives way to the built-in one, unless that has a weaker tier. */
export function policyFor(
  { creation }: SessionsParts,
  caller: Caller,
  wanted: string | undefined,
  inherited?: string,
): Policy {
  if (wanted !== undefined) return creation.policyFor(caller, wanted);
  const usual = creation.policyFor(caller, inherited);
  if (grantsBroker(usual) || !mayPick(caller, AGENT_POLICY)) return usual;
  const agent = creation.policyFor(caller, AGENT_POLICY);
  return isAtLeast(agent.tier, usual.tier) ? agent : usual;
}

export function requireProviders({ config }: SessionsParts, keys: Record<string, string> = {}): void {
  const known = Object.keys(config.current.providers);
  // The name is not repeated, in case it is the key.
  if (Object.keys(keys).some((name) => !known.includes(name)))
    throw new StockadeError(
      'invalid_argument',
      `A key is for a provider that this server lacks. It has ${known.join(', ')}`,
    );
}

/** Checks a request, and boots the sandbox from which a new session takes all that its later ones will have. */
export async function firstSandbox(
  parts: SessionsParts,
  caller: Caller,
  request: SessionRequest,
  signal: AbortSignal,
): Promise<{ record: SessionRecord; sandbox: Sandbox }> {
  const { catalogue, config, creation, storage } = parts;
  requireRole(caller, 'runner', 'admin');
  const { template: name = 'base', env = {}, metadata = {}, providerKeys, resume } = request;
  const { maxRestarts: mostRestarts } = config.current.sessions;
  const { restarts: maxRestarts = Math.min(USUAL_RESTARTS, mostRestarts) } = request;
  if (maxRestarts > mostRestarts)
    throw new StockadeError('denied', `This server allows a session ${mostRestarts} restarts (sessions.maxRestarts)`);
  requireProviders(parts, providerKeys);
  const found = (await catalogue.obtain(caller, name, signal)).version;
  const command = request.command ?? [...(found.environment.entrypoint ?? []), ...(found.environment.cmd ?? [])];
  if (command.length === 0) {
    throw new StockadeError(
      'invalid_argument',
      'There is no command to run, and the template has no ENTRYPOINT or CMD',
      {
        hint: 'Give one after "--".',
      },
    );
  }
  const policy = policyFor(parts, caller, request.policy, found.snapshot?.policy);
  if (request.user !== undefined) enforce(policy, { type: 'act-as', user: request.user });
  await storage.requireRoom(caller.project, 0);

  const id = `n${randomHex(19)}`;
  const sandbox = await creation.create(
    caller,
    {
      ...sandboxTerms({ ...request, id, env, metadata }),
      ...{ template: name, policy: policy.name, network: request.network, volumes: request.volumes },
      filesOnly: request.filesOnly,
      disk: { id: storage.newId(), isNew: true },
    },
    signal,
  );
  const { project, template, alias, version, environment, limits, network, tokens, disk } = sandbox.record;
  const { workdir, tty, stdin, restartOnFailure, timeoutMs, cpus, memoryBytes, budget } = request;
  const record: SessionRecord = {
    ...{ id, project, template, alias, version, environment, limits, metadata, disk, maxRestarts },
    ...{ tty, stdin, restartOnFailure, timeoutMs, cpus, memoryBytes, budget },
    owner: caller.id,
    policy: policy.name,
    tier: policy.tier,
    filesystem: policy.filesystem,
    volumes: mountsOf(sandbox.record),
    user: request.user ?? defaultUserOf(sandbox.record),
    workdir: workdir ?? environment.workdir,
    secrets: { command, resume, env, network, tokens, providerKeys, logKey: newKey() },
    phase: 'created',
    sandbox: sandbox.record.id,
    hasRun: false,
    restarts: 0,
    createdAtMs: Date.now(),
  };
  return { record, sandbox };
}
