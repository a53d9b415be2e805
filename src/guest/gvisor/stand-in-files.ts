import * as fs from 'node:fs';
import { errnoOf, StockadeError, tolerating } from '../../core/errors.ts';
import { statProcess } from '../../core/process-identity.ts';
import { MiB } from '../../core/units.ts';
import { findHolds, type Hold, unsavable } from './deleted-files.ts';
import { Hatch } from './descriptor-hatch.ffi.ts';
import { modeOf, offsetOf, seek } from './open-files.ffi.ts';
import { Tracee } from './tracee.ffi.ts';

const DIRECTORY = '/tmp/.stockade-deleted';
const MAX_BYTES = 512 * MiB;
const MAX_HOLDS = 1024;
const { O_WRONLY, O_RDWR, O_DIRECTORY } = fs.constants;

type Later = (step: () => unknown) => void;

/** A hold, with the agent's own descriptor for it. A working directory has none. */
interface Borrowed extends Hold {
  hatch: Hatch;
  fd?: number;
}

/** Makes the stand-ins deleted files in their turn. */
export function removeStandIns(): void {
  try {
    fs.rmSync(DIRECTORY, { recursive: true, force: true });
  } catch {
    // An image may have anything at /tmp. That must stop no boot and no restore.
  }
}

/**
 * gVisor cannot store a process that has a deleted file open, since it opens each file again by its name. So each such
 * file is copied to one that has a name, and its holders are given that in its place, until `removeStandIns`.
 */
export function standInForDeleted(): void {
  removeStandIns();
  const steps: (() => unknown)[] = [];
  const later: Later = (step) => void steps.unshift(step);
  try {
    const holds = stopHolders(later);
    if (holds.length > 0) replace(holds, later);
  } finally {
    // Each process must be let go, whatever has become of the others.
    for (const step of steps) tolerating(['ESRCH', 'EINTR', 'EBADF'], step);
  }
}

function blaming<T>(hold: Hold, task: () => T): T {
  try {
    return task();
  } catch (error) {
    if (error instanceof StockadeError) throw error;
    const why =
      errnoOf(error) === 'ENOSPC' ? 'the disk has no room for a copy' : `it cannot be given a copy (${error})`;
    throw unsavable(hold, why);
  }
}

/** Looks again after each round, since a holder may have forked before it stopped. */
function stopHolders(later: Later): Borrowed[] {
  const hatches = new Map<number, Hatch>();
  for (;;) {
    const holds = findHolds();
    const mapped = holds.find(({ place }) => place === 'mapping');
    if (mapped) throw unsavable(mapped, 'gVisor cannot store a deleted program or mapped file');
    if (holds.length > MAX_HOLDS || hatches.size > MAX_HOLDS)
      throw unsavable(holds[0] as Hold, `more than ${MAX_HOLDS} deleted files are open`);
    const running = holds.filter(({ pid }) => !hatches.has(pid));
    if (running.length === 0) return holds.map((hold) => blaming(hold, () => borrow(hold, hatches, later)));
    for (const hold of running) {
      if (hatches.has(hold.pid)) continue;
      try {
        hatches.set(
          hold.pid,
          blaming(hold, () => openHatch(hold, later)),
        );
      } catch (error) {
        if (statProcess(hold.pid)?.zombie === false) throw error;
      }
    }
  }
}

function openHatch(hold: Hold, later: Later): Hatch {
  // A stopped process would be woken, and a filter could kill one for a call that is not its own.
  if (/^(State:\s+[Tt]|Seccomp:\s+[12])/m.test(fs.readFileSync(`/proc/${hold.pid}/status`, 'latin1')))
    throw unsavable(hold, 'it cannot be given a copy while it is stopped or under seccomp');
  const tracee = new Tracee(hold.pid);
  later(() => tracee.release());
  tracee.stop();
  return new Hatch(tracee, later);
}

function borrow(hold: Hold, hatches: Map<number, Hatch>, later: Later): Borrowed {
  const hatch = hatches.get(hold.pid) as Hatch;
  if (typeof hold.place !== 'number') return { ...hold, hatch };
  const fd = hatch.borrow(hold.place);
  later(() => fs.closeSync(fd));
  return { ...hold, hatch, fd };
}

/** All is copied and opened before the first holder is changed, so that a full disk leaves every one as it was. */
function replace(holds: Borrowed[], later: Later): void {
  blaming(holds[0] as Hold, () => fs.mkdirSync(DIRECTORY, 0o700));
  const files = new Map<string, Borrowed[]>();
  let bytes = 0;
  for (const hold of holds) {
    const stats = hold.fd === undefined ? undefined : fs.fstatSync(hold.fd);
    const name = stats && !stats.isDirectory() ? `${stats.dev}-${stats.ino}` : 'directory';
    if (stats?.isFIFO()) throw unsavable(hold, 'gVisor cannot store a deleted pipe');
    if (stats && !files.has(name) && (bytes += stats.size) > MAX_BYTES)
      throw unsavable(hold, 'the deleted files that are open pass 512MiB');
    files.set(name, [...(files.get(name) ?? []), hold]);
  }
  const replacements = [...files].flatMap(([name, sharers]) =>
    blaming(sharers[0] as Hold, () => {
      const path = `${DIRECTORY}/${name}`;
      const open = (flags: number): number => {
        const fd = fs.openSync(path, flags);
        later(() => fs.closeSync(fd));
        return fd;
      };
      if (name !== 'directory') return copyFile(sharers as Required<Borrowed>[], path, open);
      fs.mkdirSync(path, 0o755);
      return sharers.map((hold) => ({ hold, fd: open(O_DIRECTORY) }));
    }),
  );
  for (const { hold, fd } of replacements) blaming(hold, () => hold.hatch.replace(hold.place as number | 'cwd', fd));
}

function copyFile(holds: Required<Borrowed>[], path: string, open: (flags: number) => number) {
  const { size, mode, uid, gid, atime, mtime } = fs.fstatSync(holds[0]?.fd as number);
  // If all can only write, as to a log, nobody will see what it held.
  const reader = holds.find(({ fd }) => (modeOf(fd) & (O_WRONLY | O_RDWR)) !== O_WRONLY);
  fs.writeFileSync(path, '', { flag: 'wx', mode: 0o600 });
  const copy = open(O_WRONLY);
  const chunk = Buffer.allocUnsafeSlow(MiB);
  for (let at = 0, length = 1; reader && length > 0 && at < size; at += length) {
    length = fs.readSync(reader.fd, chunk, 0, chunk.length, at);
    fs.writeFileSync(copy, chunk.subarray(0, length));
  }
  fs.ftruncateSync(copy, size);
  // Descriptors that came from one `open` share an offset, and must go on doing so. Moving it shows which they are.
  const offsets = holds.map(({ fd }) => offsetOf(fd));
  for (const [index, { fd }] of holds.entries()) seek(fd, index);
  const leaders = holds.map(({ fd }) => offsetOf(fd));
  for (const [index, { fd }] of holds.entries()) seek(fd, offsets[index] as number);
  const reopened = holds.map(({ fd }, index) => (leaders[index] === index ? open(modeOf(fd)) : undefined));
  for (const [index, fd] of reopened.entries()) if (fd !== undefined) seek(fd, offsets[index] as number);
  tolerating(['EPERM'], () => fs.fchownSync(copy, uid, gid));
  fs.fchmodSync(copy, mode);
  fs.futimesSync(copy, atime, mtime);
  return holds.map((hold, index) => ({ hold, fd: reopened[leaders[index] as number] as number }));
}
