import { constants } from 'node:os';
import { StockadeError } from '../core/errors.ts';
import { jsonFrame } from '../core/frames.ts';
import { statProcess } from '../core/process-identity.ts';
import { terminalText } from '../core/terminal-text.ts';
import { say } from '../setup/progress.ts';
import { type ApiClient, remoteError } from './api-client.ts';
import { TerminalFilter } from './terminal-filter.ts';

export interface CommandOptions {
  tty?: boolean;
  env?: Record<string, string>;
  user?: string;
  workdir?: string;
  timeout?: number;
}

interface ProcessEvent {
  start?: { pid: number };
  data?: { stdout?: string; stderr?: string; pty?: string };
  end?: { exitCode: number; signal?: number; limit?: string };
}

/** How long a command has to act on Ctrl-C before it is killed. */
const GRACE_MS = 3000;
const FORWARDED = ['SIGINT', 'SIGTERM', 'SIGHUP'] as const;
const END_OF_INPUT = '\x04';

const terminalSize = (): object => ({ size: { cols: process.stdout.columns || 80, rows: process.stdout.rows || 24 } });

/** A command in a sandbox, joined to this process's stdin, output and signals. */
export class RemoteCommand {
  readonly #client: ApiClient;
  readonly #options: CommandOptions;
  readonly #headers: Record<string, string>;
  readonly #filters = new Map(
    [process.stdout, process.stderr].map((stream) => [stream as NodeJS.WriteStream, new TerminalFilter()]),
  );
  #pid: number | undefined;
  #interruptedBy: NodeJS.Signals | undefined;

  constructor(client: ApiClient, sandbox: string, options: CommandOptions) {
    this.#client = client;
    this.#options = options;
    this.#headers = {
      'E2b-Sandbox-Id': sandbox,
      Authorization: `Basic ${Buffer.from(`${options.user ?? ''}:`).toString('base64')}`,
    };
  }

  /** Gives the exit status as a shell would: the command's own, or 128 and the number of the signal that ended it. */
  async run([cmd, ...args]: string[]): Promise<number> {
    const { tty, env, workdir, timeout } = this.#options;
    const envs = { ...(tty && { TERM: 'xterm-256color' }), ...env };
    const request = { process: { cmd, args, envs, cwd: workdir }, stdin: true, pty: tty ? terminalSize() : undefined };
    const streaming = {
      'Content-Type': 'application/connect+json',
      'Stockade-Raw': '1',
      ...(timeout && { 'Connect-Timeout-Ms': timeout }),
    };
    const onSignal = (signal: NodeJS.Signals): void => this.#interrupt(signal);
    for (const signal of FORWARDED) process.on(signal, onSignal);
    try {
      const call = { headers: { ...this.#headers, ...streaming }, body: [jsonFrame('message', request)] };
      for await (const frame of await this.#client.frames('POST', '/process.Process/Start', call)) {
        const { event = {}, error } = (frame as { value: { event?: ProcessEvent; error?: Record<string, unknown> } })
          .value;
        if (error) throw remoteError(error);
        if (event.start) this.#began(event.start.pid);
        if (event.data) await this.#show(event.data);
        if (event.end) return this.#statusOf(event.end);
      }
      throw new StockadeError('internal', 'The server did not say how the command ended');
    } finally {
      for (const signal of FORWARDED) process.off(signal, onSignal);
      this.#restoreTerminal();
    }
  }

  #began(pid: number): void {
    this.#pid = pid;
    if (this.#interruptedBy) this.#signal('SIGKILL');
    if (this.#options.tty)
      process.stdout.on('resize', () => void this.#ask('Update', { pty: terminalSize() }).catch(() => {}));
    // A command that has ended, or closed its stdin, takes no more. That is no failure of the command.
    this.#forwardInput().catch(() => {});
  }

  async #forwardInput(): Promise<void> {
    const { stdin } = process;
    const { tty } = this.#options;
    const write = (bytes: Buffer): Promise<void> =>
      this.#ask('SendInput', { input: { [tty ? 'pty' : 'stdin']: bytes.toString('base64') } });
    let atLineStart = true;
    // A background job that reads its terminal is stopped.
    if (!stdin.isTTY || statProcess(process.pid)?.foreground) {
      if (tty && stdin.isTTY) stdin.setRawMode(true);
      for await (const bytes of stdin.iterator({ destroyOnReturn: false })) {
        atLineStart = bytes.at(-1) === 0x0a;
        await write(bytes);
      }
    }
    await (tty ? write(Buffer.from(END_OF_INPUT.repeat(atLineStart ? 1 : 2))) : this.#ask('CloseStdin', {}));
  }

  async #show({ stdout, stderr, pty }: NonNullable<ProcessEvent['data']>): Promise<void> {
    const stream = stderr === undefined ? process.stdout : process.stderr;
    const bytes = Buffer.from(stdout ?? stderr ?? pty ?? '', 'base64');
    const shown = stream.isTTY ? (this.#filters.get(stream) as TerminalFilter).push(bytes) : bytes;
    const failure = await new Promise((resolve) => stream.write(shown, resolve));
    // The reader has gone, as `head` does.
    if (failure && !this.#interruptedBy) this.#interrupt('SIGPIPE');
  }

  #statusOf({ exitCode, signal, limit }: NonNullable<ProcessEvent['end']>): number {
    this.#restoreTerminal();
    if (limit) say(terminalText(limit));
    return signal ? 128 + (this.#interruptedBy ? constants.signals[this.#interruptedBy] : signal) : exitCode;
  }

  #interrupt(signal: NodeJS.Signals): void {
    const atOnce = this.#interruptedBy !== undefined || signal === 'SIGPIPE';
    this.#interruptedBy ??= signal;
    this.#signal(atOnce ? 'SIGKILL' : signal);
    // A sandbox that does not answer must not hold the user's terminal.
    setTimeout(
      () => (atOnce ? process.exit(128 + constants.signals[signal]) : this.#interrupt(signal)),
      GRACE_MS,
    ).unref();
  }

  #signal(signal: NodeJS.Signals): void {
    if (this.#pid) this.#ask('SendSignal', { signal: `SIGNAL_${signal}` }).catch(() => {});
  }

  #ask(method: string, request: object): Promise<void> {
    return this.#client.call('POST', `/process.Process/${method}`, {
      headers: this.#headers,
      json: { process: { pid: this.#pid }, ...request },
    });
  }

  #restoreTerminal(): void {
    if (this.#options.tty && process.stdin.isTTY && process.stdin.isRaw) process.stdin.setRawMode(false);
  }
}
