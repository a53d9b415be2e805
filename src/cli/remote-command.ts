import { constants } from 'node:os';
import { Writable } from 'node:stream';
import { setTimeout as sleep } from 'node:timers/promises';
import { callbackify } from 'node:util';
import type { ApiClient } from '../client/api-client.ts';
import { noEnd, type ProcessEvent, processEvents, sandboxHeaders } from '../client/commands.ts';
import type { StockadeError } from '../core/errors.ts';
import { terminalText } from '../core/terminal-text.ts';
import { say } from '../setup/progress.ts';
import { SharedTerminal } from './shared-terminal.ts';

export interface CommandOptions {
  tty?: boolean;
  env?: Record<string, string>;
  user?: string;
  workdir?: string;
  timeout?: number;
}

/** The agent starts /bin/sh for it where an image has no bash. */
export const LOGIN_SHELL = ['/bin/bash', '-l'];

/** How long a command has to act on Ctrl-C before it is killed. */
const GRACE_MS = 3000;
const FORWARDED = ['SIGINT', 'SIGTERM', 'SIGHUP'] as const;
export const END_OF_INPUT = '\x04';
export const CTRL_C = 0x03;
const THAW_POLL_MS = 1000;
const END_OF_INPUT_EVERY_MS = 4000;

/** A call to a command that was allowed to start is denied only while its sandbox is frozen. */
function foundFrozen(call: Promise<void>): Promise<boolean> {
  return call.then(
    () => false,
    (error: StockadeError) => error.code === 'denied' || Promise.reject(error),
  );
}

export const terminalSize = (rowsLess = 0): { cols: number; rows: number } => ({
  cols: process.stdout.columns || 80,
  rows: (process.stdout.rows || 24) - rowsLess,
});

/** A command in a sandbox, joined to this process's stdin, output and signals. */
export class RemoteCommand {
  readonly #client: ApiClient;
  readonly #options: CommandOptions;
  readonly #headers: Record<string, string>;
  readonly #terminal: SharedTerminal;
  #pid: number | undefined;
  #interruptedBy: NodeJS.Signals | undefined;

  constructor(client: ApiClient, sandbox: string, options: CommandOptions, terminal = new SharedTerminal()) {
    this.#terminal = terminal;
    this.#client = client;
    this.#options = options;
    this.#headers = sandboxHeaders(sandbox, options.user);
  }

  /** Gives the exit status as a shell would: the command's own, or 128 and the number of the signal that ended it. */
  async run([cmd, ...args]: string[]): Promise<number> {
    const { tty, env, workdir, timeout } = this.#options;
    const envs = { ...(tty && { TERM: 'xterm-256color' }), ...env };
    const pty = tty ? { size: terminalSize() } : undefined;
    const request = { process: { cmd, args, envs, cwd: workdir }, stdin: true, pty };
    const onSignal = (signal: NodeJS.Signals): void => this.#interrupt(signal);
    for (const signal of FORWARDED) process.on(signal, onSignal);
    try {
      for await (const event of processEvents(this.#client, this.#headers, request, { timeoutMs: timeout })) {
        if (event.start) this.#began(event.start.pid);
        if (event.data) await this.#show(event.data);
        if (event.end) return await this.#statusOf(event.end);
      }
      throw noEnd();
    } finally {
      for (const signal of FORWARDED) process.off(signal, onSignal);
      await this.#terminal.close();
    }
  }

  #began(pid: number): void {
    this.#pid = pid;
    if (this.#interruptedBy) this.#signal('SIGKILL');
    const { tty = false } = this.#options;
    if (tty) process.stdout.on('resize', () => void this.#resize());
    // A program draws its screen again when the size changes.
    const redraw = (): void => void this.#resize(1).then(() => this.#resize());
    void this.#terminal.attach({ input: this.#input(), tty, redraw });
  }

  /** A command that has ended, or closed its stdin, takes no more. That is no failure of the command. */
  #input(): Writable {
    const { tty } = this.#options;
    const send = (bytes: Buffer): Promise<void> =>
      this.#feed('SendInput', { input: { [tty ? 'pty' : 'stdin']: bytes.toString('base64') } }, bytes);
    let atLineStart = true;
    return new Writable({
      write: callbackify((bytes: Buffer, _encoding: string) => {
        atLineStart = bytes.at(-1) === 0x0a;
        return send(bytes);
      }),
      final: callbackify(async () => {
        if (!tty) return this.#feed('CloseStdin', {});
        await send(Buffer.from(END_OF_INPUT.repeat(atLineStart ? 1 : 2)));
        // A terminal has no lasting end of input, and loses one that is waiting when a shell changes its mode.
        for (let waitMs = 250; ; waitMs = Math.min(2 * waitMs, END_OF_INPUT_EVERY_MS)) {
          await sleep(waitMs, undefined, { ref: false });
          await send(Buffer.from(END_OF_INPUT));
        }
      }),
    }).on('error', () => {});
  }

  /** While the sandbox is frozen, input waits. Single keys are dropped instead, so that Ctrl-C is still read. */
  async #feed(method: string, request: object, bytes?: Buffer): Promise<void> {
    while (await foundFrozen(this.#ask(method, request))) {
      if (this.#options.tty && process.stdin.isTTY)
        return bytes?.includes(CTRL_C) ? this.#interrupt('SIGINT') : undefined;
      await sleep(THAW_POLL_MS);
    }
  }

  async #resize(rowsLess = 0): Promise<void> {
    if (this.#options.tty) await this.#ask('Update', { pty: { size: terminalSize(rowsLess) } }).catch(() => {});
  }

  async #show({ stdout, stderr, pty }: NonNullable<ProcessEvent['data']>): Promise<void> {
    const stream = stderr === undefined ? process.stdout : process.stderr;
    const isRead = await this.#terminal.show(stream, Buffer.from(stdout ?? stderr ?? pty ?? '', 'base64'));
    // The reader has gone, as `head` does.
    if (!isRead && !this.#interruptedBy) this.#interrupt('SIGPIPE');
  }

  async #statusOf({ exitCode, signal, limit }: NonNullable<ProcessEvent['end']>): Promise<number> {
    await this.#terminal.close();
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
    if (!this.#pid) return;
    foundFrozen(this.#ask('SendSignal', { signal: `SIGNAL_${signal}` })).then(
      (frozen) => frozen && process.exit(128 + constants.signals[signal]),
      () => {},
    );
  }

  #ask(method: string, request: object): Promise<void> {
    return this.#client.call('POST', `/process.Process/${method}`, {
      headers: this.#headers,
      json: { process: { pid: this.#pid }, ...request },
    });
  }
}
