import { closeSync, mkdirSync, openSync, readSync, writeFileSync } from 'node:fs';
import { Sessions } from '../../client/sessions.ts';
import { StockadeError } from '../../core/errors.ts';
import type { Session } from '../../core/session-shapes.ts';
import { formatBytes, MiB } from '../../core/units.ts';
import { say } from '../../setup/progress.ts';
import { connect, type ServerOptions } from '../find-server.ts';
import { HARVEST } from './guest-scripts.ts';
import { MAX_HARVEST_BYTES, SHRINK } from './harvest-pack.ts';
import { quarantine, type Work } from './quarantine.ts';
import { openRepository, type Repository } from './repository.ts';
import { withScratch } from './scratch-space.ts';
import { firstOf, type StartingPoint, startingPointOf } from './starting-point.ts';

export interface WorkOptions extends ServerOptions {
  repo?: string;
  squash?: boolean;
}

/** A session, and the repository that it was started in. */
export interface Found {
  sessions: Sessions;
  session: Session;
  repository: Repository;
  start: StartingPoint;
}

const TIMEOUT_MS = 600_000;
const WHERE = 'Run this in the repository that the session was started in, or name that with --repo.';

export async function findSession(id: string | undefined, options: WorkOptions): Promise<Found> {
  const repository = await openRepository(options.repo ?? '.', WHERE);
  const sessions = new Sessions(await connect(options));
  const session = id ? await sessions.get(id) : firstOf(repository, await sessions.list());
  if (!session) {
    throw new StockadeError('not_found', `No session was started in ${repository.root}`, {
      hint: 'Name one from "stockade agent ls", or start one: stockade agent run claude --repo . -- "fix the tests"',
    });
  }
  const start = startingPointOf(session.metadata);
  if (!start) {
    throw new StockadeError('invalid_argument', `The session ${session.id} was not started with --repo`, {
      hint: 'To take files out of it, use "stockade agent cp".',
    });
  }
  if (start.head && (await repository.git.ask(['cat-file', '-e', `${start.head}^{commit}`])) === undefined)
    throw new StockadeError(
      'not_found',
      `${repository.root} lacks the commit ${start.head}, which the agent started from`,
      { hint: WHERE },
    );
  return { sessions, session, repository, start };
}

async function harvest(
  { sessions, session, repository, start }: Found,
  wantsCommits: boolean,
  fd: number,
): Promise<void> {
  let size = 0;
  const onStdout = (bytes: Buffer): void => {
    if ((size += bytes.length) > MAX_HARVEST_BYTES)
      throw new StockadeError('too_large', `The agent's work is larger than ${formatBytes(MAX_HARVEST_BYTES)}`, {
        hint: SHRINK,
      });
    writeFileSync(fd, bytes);
  };
  const command = [
    'bash',
    '-c',
    HARVEST,
    'harvest',
    repository.format,
    start.head ?? '',
    start.tree,
    wantsCommits ? 'yes' : '',
  ];
  const { exitCode, stderr } = await sessions.inspect(session.id, (sandbox) =>
    sessions.exec(sandbox, command, { workdir: '/', timeoutMs: TIMEOUT_MS, maxBytes: MiB, onStdout }),
  );
  if (exitCode === 0) return;
  throw new StockadeError('conflict', `The agent's files cannot be read: ${stderr.toString().trim().slice(-1000)}`, {
    hint: `Look at them with: stockade agent inspect ${session.id}`,
  });
}

/** Brings the agent's work into quarantine for the length of `use`. */
export function withWork<T>(found: Found, { squash }: WorkOptions, use: (work: Work) => Promise<T>): Promise<T> {
  const { session, repository, start } = found;
  return withScratch(async (scratch) => {
    const fd = openSync(`${scratch}/harvest`, 'wx+');
    const read = (position: number, length: number): Buffer => {
      const bytes = Buffer.allocUnsafe(length);
      return bytes.subarray(0, readSync(fd, bytes, 0, length, position));
    };
    try {
      await harvest(found, !squash, fd);
      mkdirSync(`${scratch}/git`);
      const work = await quarantine(repository, `${scratch}/git`, start, { read, wantsCommits: !squash });
      if (session.state !== 'ended') say(`the session ${session.id} has not ended; this is its work so far`);
      if (work.isWrecked) say("the agent's .git is past use, so its files are taken without any commits");
      if (work.isRewritten)
        say(
          `the agent rewrote history: its commits do not follow ${start.head?.slice(0, 12)}. --squash takes its files alone`,
        );
      return await use(work);
    } finally {
      closeSync(fd);
    }
  });
}
