import type { ChildProcess } from 'node:child_process';
import { once } from 'node:events';
import { closeSync, constants, openSync, writeFileSync } from 'node:fs';
import type { Readable } from 'node:stream';
import { StockadeError } from '../../core/errors.ts';
import type { ChannelPipes } from '../../core/host-paths.ts';
import { openPipes } from '../channel-pipes.ffi.ts';
import { listenFor } from '../listener.ffi.ts';
import type { Launch } from '../runtime.ts';
import { printable } from './control.ts';
import { socketPair } from './descriptors.ffi.ts';
import { CONTAINER_ID, guestSpec } from './guest-spec.ts';
import { type Confinement, type Donation, startRunsc } from './processes.ts';

const START_TIMEOUT_MS = 120_000;
const LAST_WORDS_MS = 200;

export interface BootRequest {
  launch: Launch;
  confinement: Confinement;
  memoryBytes: number;
  serverUid: number;
  pipes: ChannelPipes;
  controlPath: string;
}

/** Starts a gofer and a sentry, and runs `begin` when the sentry is ready for its guest. Gives the gofer's pid. */
export async function boot(request: BootRequest, begin: (signal: AbortSignal) => Promise<void>): Promise<number> {
  const [gofer, sentry] = spawnBoth(request);
  const said: string[] = [];
  const ended = [gofer, sentry].map(
    (child) =>
      new Promise<void>((resolve) => {
        child.stderr?.on('data', (bytes: Buffer) => said.length < 4 && said.push(printable(bytes)));
        child.on('error', (error) => said.push(error.message)).once('close', () => resolve());
      }),
  );
  const signal = AbortSignal.timeout(START_TIMEOUT_MS);
  const ready = once(sentry.stdio[3] as Readable, 'data', { signal });
  const failed = Promise.race(ended).then(() => Promise.reject(new Error('it has ended')));
  try {
    await Promise.race([ready, failed]);
    await Promise.race([begin(signal), failed]);
    return gofer.pid as number;
  } catch (error) {
    await Promise.race([Promise.all(ended), once(AbortSignal.timeout(LAST_WORDS_MS), 'abort')]);
    const cause = (said.join('') || (error as Error).message).slice(0, 400).trim();
    throw new StockadeError('internal', `gVisor could not start the sandbox: ${cause}`, {
      hint: 'Run "stockade doctor".',
    });
  } finally {
    // Nothing ties them to this jailer from here on.
    for (const child of [gofer, sentry]) {
      for (const stream of child.stdio) stream?.destroy();
      child.unref();
    }
  }
}

function spawnBoth(request: BootRequest): [ChildProcess, ChildProcess] {
  const { launch, confinement, memoryBytes, serverUid, pipes, controlPath } = request;
  const spec = guestSpec(launch);
  const specPath = `${launch.stage}/config.json`;
  writeFileSync(specPath, JSON.stringify(spec));
  // Each sees the other end only if no copy of its descriptors stays here.
  const opened: number[] = [];
  const keep = (fd: number): number => opened[opened.push(fd) - 1] as number;
  const open = (path: string, flags = constants.O_RDWR): number => keep(openSync(path, flags));
  try {
    const served = [spec.root, ...spec.mounts.filter(({ type }) => type === 'bind')].map(() => socketPair().map(keep));
    const shared = [`--bundle=${launch.stage}`, `--gofer-mount-confs=${served.map(() => 'lisafs:none').join()}`];
    const common = (side: 0 | 1): Donation[] => [
      ['spec-fd', open(specPath, constants.O_RDONLY)],
      ...served.map((ends): Donation => ['io-fds', ends[side] as number]),
    ];
    const channel = openPipes(serverUid, pipes, keep);
    const nothing = open('/dev/null');
    const sentry = startRunsc(
      confinement,
      [
        ...['boot', ...shared, '--setup-root', '--product-name=Stockade', `--cpu-num=${confinement.cpus}`],
        ...[`--total-memory=${memoryBytes}`, `--total-host-memory=${memoryBytes}`],
      ],
      [
        ['start-sync-fd', 'pipe'],
        ['controller-fd', keep(listenFor(0, controlPath))],
        ...[0, 1, 2].map((): Donation => ['stdio-fds', nothing]),
        // A checkpoint swallows what can be read from a guest's pipe. So the guest can only write to the one that
        // leads out, and this reader keeps that from breaking while no server is there.
        [undefined, channel.fromGuest],
        ['pass-fd', channel.toGuest, ':3'],
        ['pass-fd', open(pipes.fromGuest, constants.O_WRONLY), ':4'],
        ['pass-fd', channel.attention, ':5'],
        ...common(0),
      ],
      [CONTAINER_ID],
    );
    return [startRunsc(confinement, ['gofer', ...shared], [['mounts-fd', nothing], ...common(1)]), sentry];
  } finally {
    for (const fd of opened) closeSync(fd);
  }
}
