import { closeSync, openSync } from 'node:fs';
import { Socket } from 'node:net';
import koffi from 'koffi';

const O_CLOEXEC = 0o2000000;
const WNOHANG = 1;
/** More than any libc needs for a `posix_spawn_file_actions_t`. */
const FILE_ACTIONS_BYTES = 256;

const libc = koffi.load('libc.so.6');
const chroot = libc.func('int chroot(const char *)');
const pipe2 = libc.func('int pipe2(void *, int)');
const waitpid = libc.func('int waitpid(int, void *, int)');
const initActions = libc.func('int posix_spawn_file_actions_init(void *)');
const addDup2 = libc.func('int posix_spawn_file_actions_adddup2(void *, int, int)');
const destroyActions = libc.func('int posix_spawn_file_actions_destroy(void *)');
const posixSpawn = libc.func('int posix_spawn(void *, const char *, void *, void *, const char **, const char **)');

export function changeRoot(path: string): void {
  if (chroot(path) !== 0) throw new Error(`chroot failed with errno ${koffi.errno()}`);
}

function pipe(): { reader: Socket; writer: number } {
  const ends = new Int32Array(2);
  if (pipe2(ends, O_CLOEXEC) !== 0) throw new Error(`pipe2 failed with errno ${koffi.errno()}`);
  return { reader: new Socket({ fd: ends[0], readable: true, writable: false }), writer: ends[1] as number };
}

export interface Spawned {
  pid: number;
  outputs: { stdout: Socket; stderr: Socket };
  /** -1 after a signal. */
  exitCode: Promise<number>;
}

/** `child_process` forks, which would add a millisecond or more to the floor. `posix_spawn` does not. */
export class Spawner {
  readonly #waiting = new Map<number, (exitCode: number) => void>();
  readonly #nothing = openSync('/dev/null', 'r');
  readonly #actions = Buffer.alloc(FILE_ACTIONS_BYTES);
  readonly #result = new Int32Array(new ArrayBuffer(4));

  constructor() {
    process.on('SIGCHLD', () => this.#reap());
  }

  spawn(program: string, args: string[], environment: string[]): Spawned {
    const [stdout, stderr] = [pipe(), pipe()];
    initActions(this.#actions);
    for (const [to, from] of [this.#nothing, stdout.writer, stderr.writer].entries()) addDup2(this.#actions, from, to);
    const argv = [program, ...args, null];
    const errno = posixSpawn(this.#result, program, this.#actions, null, argv, [...environment, null]);
    destroyActions(this.#actions);
    for (const { writer } of [stdout, stderr]) closeSync(writer);
    if (errno !== 0) throw new Error(`posix_spawn failed with errno ${errno}`);
    const pid = this.#result[0] as number;
    const exitCode = new Promise<number>((resolve) => this.#waiting.set(pid, resolve));
    return { pid, outputs: { stdout: stdout.reader, stderr: stderr.reader }, exitCode };
  }

  #reap(): void {
    for (let pid: number; (pid = waitpid(-1, this.#result, WNOHANG)) > 0; this.#waiting.delete(pid)) {
      const status = this.#result[0] as number;
      this.#waiting.get(pid)?.((status & 0x7f) === 0 ? status >> 8 : -1);
    }
  }
}
