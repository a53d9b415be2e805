import { constants } from 'node:os';
import { Writable } from 'node:stream';
import { setTimeout as sleep } from 'node:timers/promises';
import { isatty } from 'node:tty';
import { callbackify } from 'node:util';
import type { Notice } from '../../api/admin/sandbox-notices.ts';
import type { ApiClient } from '../../client/api-client.ts';
import { type SessionInput, Sessions } from '../../client/sessions.ts';
import { StockadeError } from '../../core/errors.ts';
import type { Session } from '../../core/session-shapes.ts';
import { CTRL_C, END_OF_INPUT, terminalSize } from '../remote-command.ts';
import { type HeldSandbox, noticeTeller } from '../run-notices.ts';
import { SharedTerminal } from '../shared-terminal.ts';

/** How much of stdin the agent gets. `open` leaves out the end of a pipe, so that a script's `attach` closes nothing. */
type Input = 'all' | 'open' | 'none';

/** Ctrl-\, which is SIGQUIT where the terminal is not raw. */
const DETACH_KEY = 0x1c;
const DETACHING = ['SIGQUIT', 'SIGTERM', 'SIGHUP'] as const;
const RETRY_MS = 250;

/** This process's terminal, joined to a session. Leaving it ends nothing. */
export class Attachment {
  readonly #client: ApiClient;
  readonly #sessions: Sessions;
  readonly #session: Session;
  readonly #input: Input;
  readonly #terminal = new SharedTerminal();
  readonly #left = new AbortController();
  #isStopping = false;

  constructor(client: ApiClient, session: Session, input: Input) {
    this.#client = client;
    this.#sessions = new Sessions(client);
    this.#session = session;
    this.#input = input;
  }

  /** Shows its log from a position on. The status is the agent's, if it ended. */
  async run(from: number): Promise<{ status: number; ended?: Session }> {
    const { id } = this.#session;
    const detach = (signal: NodeJS.Signals): void => this.#left.abort(signal);
    const stop = (): void => this.#stop();
    for (const signal of DETACHING) process.on(signal, detach);
    process.on('SIGINT', stop);
    try {
      await this.#greet();
      const ended = await this.#follow(from);
      await this.#terminal.close();
      const { reason, exitCode = 0, message = '' } = ended.ending ?? {};
      if (reason !== 'exited') await this.#terminal.say(`${message}\nTo go on with it: stockade agent resume ${id}`);
      return { status: this.#isStopping && reason === 'stopped' ? 128 + constants.signals.SIGINT : exitCode, ended };
    } catch (error) {
      const signal: NodeJS.Signals | undefined = this.#left.signal.reason;
      await this.#terminal.close();
      const isGone = !signal && StockadeError.from(error).code === 'not_found';
      if (!isGone)
        await this.#terminal.say(`detached, and the agent runs on. To come back: stockade agent attach ${id}`);
      if (!signal) throw error;
      return { status: signal === 'SIGQUIT' ? 0 : 128 + constants.signals[signal] };
    } finally {
      for (const signal of DETACHING) process.off(signal, detach);
      process.off('SIGINT', stop);
    }
  }

  async #greet(): Promise<void> {
    const { id, tty, state } = this.#session;
    const keys = `. Ctrl-\\ detaches, and Ctrl-C ${tty ? 'goes to the agent' : 'stops it'}`;
    await this.#terminal.say(`session ${id}${process.stdin.isTTY && state !== 'ended' ? keys : ''}`);
    if (state === 'ended' || this.#input === 'none') return;
    // A program draws its screen again when the size changes.
    const redraw = (): void => void this.#resize(1).then(() => this.#resize());
    if (tty) process.stdout.on('resize', () => void this.#resize());
    if (this.#input === 'open') redraw();
    else void this.#resize();
    await this.#terminal.attach({ input: this.#stdin(), tty, redraw });
  }

  async #follow(from: number): Promise<Session> {
    const terminal = this.#terminal;
    const sandbox: HeldSandbox = { id: this.#session.sandbox ?? '', mayApprove: false };
    const tell = noticeTeller(this.#client, terminal, sandbox);
    const output = this.#sessions.output(this.#session.id, { from, follow: true, signal: this.#left.signal });
    for await (const item of output) {
      if (item.type === 'done') return item.session;
      if (item.type === 'attached') sandbox.mayApprove = item.mayApprove;
      else if (item.type === 'lost') void terminal.say('the connection to the server was lost; waiting for it');
      else if (item.type === 'notice') {
        const { type, message, details } = item.notice;
        if (type === 'session.start') sandbox.id = String(details?.sandbox);
        else if (type === 'session.exit' || type === 'dropped') void terminal.say(message);
        else if (type !== 'session.end' && type !== 'approval.settled') void tell(item.notice as Notice);
      } else if (!(await terminal.show(process[item.type], item.bytes))) this.#left.abort('SIGPIPE');
    }
    throw new StockadeError('internal', 'The server did not say how the session ended');
  }

  /** A server that does not answer must not hold the user's terminal, so the second time it only leaves. */
  #stop(): void {
    if (this.#isStopping) this.#left.abort('SIGINT');
    else this.#sessions.stop(this.#session.id).catch(() => this.#left.abort('SIGINT'));
    this.#isStopping = true;
  }

  #stdin(): Writable {
    const isTyped = process.stdin.isTTY;
    const { tty } = this.#session;
    let atLineStart = true;
    return new Writable({
      write: callbackify(async (bytes: Buffer, _encoding: string) => {
        atLineStart = bytes.at(-1) === 0x0a;
        if (!tty || !isTyped) await this.#feed({ bytes });
        else if (bytes.includes(DETACH_KEY)) this.#left.abort('SIGQUIT');
        // Keys that no agent is there to take are dropped, so that these two are still read.
        else
          await this.#sessions.input(this.#session.id, { bytes }).catch(() => bytes.includes(CTRL_C) && this.#stop());
      }),
      final: callbackify(async () => {
        // A terminal that was closed is no longer one, and the end of its input is not the user's word.
        if (isTyped ? tty || !isatty(0) : this.#input !== 'all') return;
        await this.#feed(tty ? { bytes: END_OF_INPUT.repeat(atLineStart ? 1 : 2) } : { end: true });
      }),
    }).on('error', () => {});
  }

  /** Input waits while the session is frozen or between sandboxes, and while the server is away. */
  async #feed(input: SessionInput): Promise<void> {
    const mustWait = ({ code }: StockadeError): boolean => ['denied', 'conflict', 'unavailable'].includes(code);
    while (await this.#sessions.input(this.#session.id, input).then(() => false, mustWait)) await sleep(RETRY_MS);
  }

  async #resize(rowsLess = 0): Promise<void> {
    if (this.#session.tty && process.stdout.isTTY)
      await this.#sessions.input(this.#session.id, { size: terminalSize(rowsLess) }).catch(() => {});
  }
}
