import { posix } from 'node:path';
import type { Caller } from '../access/caller.ts';
import type { DeployOrder, DirectorySource } from '../core/deployment-api.ts';
import { StockadeError } from '../core/errors.ts';
import { bytesFrame, jsonFrame } from '../core/frames.ts';
import type { Visit } from '../sandboxes/guests.ts';
import { describeExit } from '../sandboxes/kept-command.ts';
import { askedBy } from './approval.ts';
import type { Deployments } from './deployments.ts';
import { BUILT, draftVersion, sourceOf } from './drafts.ts';
import type { HostedDeployment } from './hosted-deployment.ts';
import { Unhealthy } from './instances.ts';
import type { DeploymentParts, Watcher } from './parts.ts';

export interface DirectoryParts extends Omit<DeploymentParts, 'rows'> {
  deployments: Deployments;
  uploads: { require(project: string, key: string): void; read(project: string, key: string): AsyncIterable<Buffer> };
}

const USUAL_PLACE = '~/app';
const BUILD_TIMEOUT_MS = 3_600_000;
const TAIL_BYTES = 4000;

/** Gives where they went. The archive's own links cannot lead a file out of there. */
async function unpack(
  { guests, uploads }: DirectoryParts,
  visit: Visit,
  user: string,
  upload: string,
): Promise<string> {
  const { project, environment, limits } = visit.sandbox.record;
  const place = { user, path: environment.workdir?.replace(/^\/$/, '') || USUAL_PLACE };
  const { path: root } = await (await guests.call(visit, 'makeDir', place))
    .result()
    .catch(async (error: StockadeError) =>
      error.code === 'already_exists' ? (await guests.call(visit, 'stat', place)).result() : Promise.reject(error),
    );
  const request = { root, sources: ['.'], destination: '/', owner: user, maxBytes: limits.diskBytes };
  await (await guests.call(visit, 'copyArchive', request)).upload(uploads.read(project, upload));
  return root;
}

async function runBuild(
  { commands }: DirectoryParts,
  visit: Visit,
  { build, user, ...config }: { build: string; user: string; cwd: string; envs: Record<string, string> },
  { onFrame }: Watcher,
): Promise<void> {
  const details = { sandbox: visit.sandbox.record.id };
  onFrame?.(jsonFrame('message', { type: 'deployment.build', message: `Building: ${build}`, details }));
  const request = { user, config: { ...config, cmd: '/bin/sh', args: ['-c', build] }, stdin: false };
  const command = await commands.start(visit, request);
  let tail = Buffer.alloc(0);
  let reply = await command.next();
  for (; reply.kind !== 'end'; reply = await command.next()) {
    tail = Buffer.concat([tail, reply.bytes.subarray(-TAIL_BYTES)]).subarray(-TAIL_BYTES);
    onFrame?.(bytesFrame(reply.kind, reply.bytes));
  }
  if (reply.end.code !== 0) throw new Unhealthy(`The build ${describeExit(reply.end)}`, tail.toString().trim());
}

/** The files are unpacked and built in a sandbox of the caller's, which has no volumes, and whose disk becomes the version. */
export async function deployDirectory(
  parts: DirectoryParts,
  caller: Caller,
  { directory, ...wish }: DeployOrder & { directory: DirectorySource },
  watcher: Watcher,
): Promise<HostedDeployment> {
  const { creation, deployments, notices, sandboxes, uploads } = parts;
  const { signal, onFrame } = watcher;
  if ((wish.sandbox ?? wish.template) !== undefined)
    throw new StockadeError('invalid_argument', 'A version is made from one of a directory, a sandbox and a template', {
      hint: 'The template under a directory goes in directory.template.',
    });
  const policy = deployments.policyFor(caller, wish.name, wish.policy);
  const previous = deployments.find(caller.project, wish.name)?.current;
  const kept = previous?.secrets.directory;
  const template = directory.template ?? kept?.template ?? 'base';
  const build = (directory.build ?? kept?.build) || undefined;
  // So that no mistake is found only after a long build.
  const source = sourceOf(parts, caller, { name: wish.name, template }, previous, signal);
  const draft = draftVersion(parts, caller, { ...wish, policy: policy.name }, previous, {
    ...source,
    settings: undefined,
  });
  uploads.require(caller.project, directory.upload);

  const { cpus, memoryBytes, secrets } = draft;
  // A build runs before any approval, and could print the variables that were approved for the last version.
  const isHeld = askedBy(parts, [policy.name, previous?.policy]) !== undefined;
  const envs = Object.fromEntries(
    Object.entries(secrets.env).filter(([name]) => !isHeld || Object.hasOwn(wish.env ?? {}, name)),
  );
  const registries = build ? Object.keys(policy.callerPresets).map((name) => `preset:${name}`) : [];
  const network = { allowOut: [...new Set([...(secrets.network.allowOut ?? []), ...registries])] };
  const terms = { template, policy: policy.name, cpus, memoryBytes, network, volumes: [], env: {}, metadata: {} };
  const life = { defaultTimeoutMs: BUILD_TIMEOUT_MS, held: true, filesOnly: true };
  const sandbox = await creation.create(caller, { ...terms, ...life }, signal);
  try {
    if (onFrame) notices.follow(sandbox, { write: onFrame, writableLength: 0 });
    const visit = { sandbox, actor: caller.id, signal };
    const { user } = draft;
    const root = await unpack(parts, visit, user, directory.upload);
    if (build) await runBuild(parts, visit, { build, user, cwd: root, envs }, watcher);
    const keptCwd = kept && previous.user === user && kept.template === template ? previous.cwd : undefined;
    const cwd = posix.resolve(root, wish.cwd ?? keptCwd ?? '.');
    const made = { ...wish, cwd, policy: policy.name, sandbox: sandbox.record.id, directory: { template, build } };
    return await deployments.deploy(caller, made, watcher);
  } finally {
    await sandboxes.ended(sandbox.ref, BUILT);
  }
}
