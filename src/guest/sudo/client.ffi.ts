import { isUtf8 } from 'node:buffer';
import { readFileSync, writeFileSync } from 'node:fs';
import { basename } from 'node:path';
import { tolerating } from '../../core/errors.ts';
import { FrameDecoder, jsonFrame } from '../../core/frames.ts';
import { libc } from '../../core/libc.ffi.ts';
import { KiB } from '../../core/units.ts';
import { Source } from '../descriptors.ffi.ts';
import { callAgent, type Outcome, type SudoRequest } from './messages.ffi.ts';

const FORWARDED = ['HUP', 'INT', 'QUIT', 'TERM', 'USR1', 'USR2', 'ALRM', 'WINCH', 'TSTP', 'CONT'] as const;
const SIG_DFL = 0;
/** See `launcher.sh`. */
const HIDDEN = /^STOCKADE_HIDDEN_/;

function finish({ code = 1, signal, stdout, stderr }: Outcome): never {
  tolerating(['EPIPE', 'EAGAIN', 'EBADF', 'EIO'], () => {
    if (stdout) writeFileSync(1, stdout);
    if (stderr) writeFileSync(2, stderr);
  });
  if (signal) {
    libc.func('void* signal(int, long)')(signal, SIG_DFL);
    libc.func('int raise(int)')(signal);
  }
  // Node's own exit would undo what the command has done to the terminal.
  return libc.func('void _exit(int)')(signal ? 128 + signal : code) as never;
}

const fail = (why: string): never => finish({ stderr: `sudo: ${why}\n` });

function describe([name = '', ...args]: string[]): SudoRequest {
  if (basename(name) === 'sudoedit') fail('sudoedit is not available under gVisor. Run the editor with sudo');
  if (args.some((arg) => arg.includes('\ufffd')) && !isUtf8(readFileSync('/proc/self/cmdline')))
    fail('under gVisor, arguments must be UTF-8');
  const cwd = tolerating(['ENOENT'], () => process.cwd()) ?? fail('the working directory no longer exists');
  const variables = Object.entries(process.env).map(([variable, value]) => [variable.replace(HIDDEN, ''), value]);
  return { args, env: Object.fromEntries(variables), cwd, umask: process.umask(0) };
}

/** What `sudo` runs where setuid does nothing. It decides nothing, and stands for the command that the agent starts. */
function main([hangups, ...argv]: string[]): void {
  const request = describe(argv);
  const me = { pid: process.pid, uid: process.getuid?.() ?? -1, gid: process.getgid?.() ?? -1, stdio: [0, 1, 2] };
  const fd = tolerating(['ECONNREFUSED'], () => callAgent(me)) ?? fail("this sandbox's policy does not allow sudo");
  const tell = (value: object): void =>
    tolerating(['EPIPE', 'EAGAIN'], () => writeFileSync(fd, jsonFrame('message', value)));
  for (const name of FORWARDED) {
    process.on(`SIG${name}`, (signal) => {
      if (name !== 'HUP' || hangups !== 'ignored') tell({ signal });
      if (name === 'TSTP') process.kill(process.pid, 'SIGSTOP');
    });
  }
  tell(request);
  const decoder = new FrameDecoder();
  const buffer = Buffer.allocUnsafe(64 * KiB);
  const source: Source = new Source(fd, () => {
    for (const frame of decoder.push(source.read(buffer) ?? Buffer.alloc(0)))
      finish((frame as { value: Outcome }).value);
    if (source.closed) fail("the sandbox's agent hung up");
  });
}

try {
  main(process.argv.slice(2));
} catch (error) {
  fail((error as Error).message);
}
