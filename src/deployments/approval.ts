import type { Caller } from '../access/caller.ts';
import { deploymentLabel } from '../core/deployment-names.ts';
import { StockadeError } from '../core/errors.ts';
import { jsonFrame } from '../core/frames.ts';
import { randomHex, sha256 } from '../core/ids.ts';
import { type Decision, decide } from '../policy/decide.ts';
import { describeNetwork } from '../sandboxes/network-request.ts';
import { describeVersion, type VersionDraft } from './deployment-record.ts';
import type { DeploymentParts, Watcher } from './parts.ts';

/** A change of the code that is served. */
export interface Proposal {
  name: string;
  version: VersionDraft;
  /** Completes "Holding … for approval". */
  summary: string;
}

/** The first of these policies that has a person approve, so that naming another policy is no way round one. */
export function askedBy(
  { config }: Pick<DeploymentParts, 'config'>,
  names: (string | undefined)[],
): Decision | undefined {
  return names
    .flatMap((name) => config.current.policies.find((policy) => policy.name === name) ?? [])
    .map((policy) => decide(policy, { type: 'deploy' }))
    .find(({ verdict }) => verdict === 'ask');
}

/** All that will run, but for the values of variables. The layers never change, so their ids stand for the files. */
export function whatWillRun(version: VersionDraft) {
  const { id, environment, secrets } = version;
  const { image, origins, startCommand, readyCommand } = environment;
  return {
    ...{ id, ...describeVersion(version), startCommand, readyCommand },
    network: describeNetwork(secrets.network),
    tokens: secrets.tokens,
    files: { ...image, origins },
  };
}

export async function requireApproval(
  { approvals, layerArchives }: DeploymentParts,
  { id: askedBy, project }: Caller,
  { name, version, summary }: Proposal,
  decision: Decision,
  { signal, onFrame }: Watcher,
): Promise<void> {
  const { changedFiles } = await import('./changed-files.ts');
  const run = whatWillRun(version);
  const files = { ...run.files, ...(await changedFiles(layerArchives, project, version.environment.image, signal)) };
  signal.throwIfAborted();
  const host = deploymentLabel(name, project);
  const question = randomHex(20);
  const text = JSON.stringify({ deployment: name, askedBy, ...run, files });
  const deploy = { name, summary, arguments: text, digest: sha256(question + text) };
  const withdraw = (): void => approvals.withdraw(host, question);
  const stopWatching = approvals.watch({ id: askedBy, project }, ({ type, approval }) => {
    if (type !== 'asked' || approval.digest !== deploy.digest) return;
    const message = `Holding ${summary} for approval as ${approval.id}`;
    onFrame?.(jsonFrame('message', { type: 'approval.request', message, details: approval }));
  });
  signal.addEventListener('abort', withdraw);
  try {
    const answer = await approvals.ask({ id: host, project }, { question, host, port: version.port, decision, deploy });
    signal.throwIfAborted();
    if (!answer.allowed) throw new StockadeError('denied', `The change to ${name} was not approved. ${answer.reason}`);
  } finally {
    stopWatching();
    signal.removeEventListener('abort', withdraw);
  }
}
