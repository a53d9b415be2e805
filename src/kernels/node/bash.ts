import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { constants } from 'node:os';
import { createInterface } from 'node:readline';
import type { Readable } from 'node:stream';
import { shellQuoted } from '../../core/shell-words.ts';
import type { Language, RequestOf, Send } from './serve.ts';

const VARIABLE_NAME = /^[A-Za-z_]\w*$/;

/**
 * A cell is sourced, so that what it declares is global. To end one early and keep the shell, a DEBUG trap returns from
 * each function and file in turn. The shell reports on descriptor 62, which cells do not inherit.
 */
const PRELUDE = `
exec 62>&3 3>&-
shopt -s expand_aliases
__cell_end() {
  set +ex
  __cell_status=$1
  trap '[[ -z \${BASH_SOURCE-} ]] || return 0' DEBUG
}
exit() {
  local status=\${1-$?}
  [[ $BASHPID == $$ ]] || builtin exit "$status"
  __cell_end "$status"
}
trap : INT
echo >&62`;

const BEFORE_CELL = `
unset __cell_status
set -ET
trap '{ __cell_last=$?; [[ $- != *e* || $BASHPID != $$ ]] || __cell_end $__cell_last; } 2>/dev/null' ERR
trap '{ __cell_end interrupted; } 2>/dev/null' INT
builtin echo >&62`;

const AFTER_CELL = `{
  __cell_last=\${__cell_status-$?}
  trap : INT
  trap - DEBUG
  set +eux
  builtin echo "$__cell_last" >&62
} 2>/dev/null`;

/** A login shell that reads what to do from us. */
export class Bash implements Language {
  readonly #send: Send;
  readonly #shell: ChildProcess;
  readonly #reports: AsyncIterator<string>;

  private constructor(send: Send, shell: ChildProcess) {
    this.#send = send;
    this.#shell = shell;
    this.#reports = createInterface({ input: shell.stdio[3] as Readable })[Symbol.asyncIterator]();
    shell.stdin?.on('error', () => {});
    shell.on('exit', (status, signal) => process.exit(signal ? 128 + constants.signals[signal] : status));
  }

  static async open(send: Send): Promise<Bash> {
    // The shell gets it too.
    process.on('SIGINT', () => {});
    const shell = spawn('bash', ['--login', '-s'], { stdio: ['pipe', 'inherit', 'inherit', 'pipe'] });
    await once(shell, 'spawn').catch(() => {
      console.error('The image has no bash on its PATH. Install it in the template.');
      process.exit(127);
    });
    const bash = new Bash(send, shell);
    bash.#run(PRELUDE);
    await bash.#nextReport();
    return bash;
  }

  async execute({ code, env }: RequestOf<'execute'>): Promise<void> {
    const misnamed = Object.keys(env).find((name) => !VARIABLE_NAME.test(name));
    if (misnamed !== undefined || code.includes('\0')) {
      this.#send({ type: 'started' });
      const what = misnamed === undefined ? 'a NUL character' : `a variable named ${JSON.stringify(misnamed)}`;
      return this.#fail('SyntaxError', `Bash cannot have ${what}`);
    }
    const variables = Object.entries(env).map(([name, value]) => `${name}=${shellQuoted(value)} `);
    const text = shellQuoted(code.replaceAll('\r\n', '\n'));
    // As one command it is read whole before `started`.
    this.#run(`{ ${BEFORE_CELL}\n${variables.join('')}builtin source /dev/fd/61 61<<<${text} </dev/null 62>&-; }`);
    this.#run(AFTER_CELL);
    await this.#nextReport();
    this.#send({ type: 'started' });
    const status = await this.#nextReport();
    if (status === 'interrupted') this.#fail('Interrupted', 'The cell was interrupted');
    else if (status !== '0') this.#fail('ExitStatus', status, `The cell ended with status ${status}`);
  }

  setUp({ env, cwd }: RequestOf<'setup'>): void {
    for (const [name, value] of Object.entries(env)) {
      if (VARIABLE_NAME.test(name))
        this.#run(value === null ? `unset ${name}` : `export ${name}=${shellQuoted(value)}`);
    }
    if (cwd) this.#run(`builtin cd -- ${shellQuoted(cwd)}`);
  }

  reseed(): void {
    this.#run('RANDOM=$SRANDOM');
  }

  #fail(name: string, value: string, traceback = value): void {
    this.#send({ type: 'error', name, value, traceback });
  }

  #run(commands: string): void {
    this.#shell.stdin?.write(`${commands}\n`);
  }

  /** Never, if the shell has ended: this process then ends too. */
  async #nextReport(): Promise<string> {
    const { done, value } = await this.#reports.next();
    return done ? new Promise(() => {}) : value;
  }
}
