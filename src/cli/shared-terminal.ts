import type { Writable } from 'node:stream';
import { statProcess } from '../core/process-identity.ts';
import { Semaphore } from '../core/semaphore.ts';
import { terminalText } from '../core/terminal-text.ts';
import { say } from '../setup/progress.ts';
import { TerminalFilter } from './terminal-filter.ts';
import { PLAIN_TEXT, TerminalModes } from './terminal-modes.ts';

/** The command at the other end. */
export interface Guest {
  input: Writable;
  /** It has a terminal of its own, and gets each key as it is pressed. */
  tty: boolean;
  redraw(): void;
}

/** This process's stdin and output, at which a guest and Stockade's own messages and prompts take turns. */
export class SharedTerminal {
  readonly #turns = new Semaphore(1);
  readonly #modes = new TerminalModes();
  readonly #filters = new Map(
    [process.stdout, process.stderr].map((stream) => [stream as NodeJS.WriteStream, new TerminalFilter()]),
  );
  readonly #closing = new AbortController();
  #guest: Guest | undefined;
  /** Whether the guest has left the cursor inside a line, where stderr shows. */
  #midLine = false;
  #hasShown = false;

  /** Passes stdin to the guest from now on. */
  attach(guest: Guest): Promise<void> {
    return this.#turns.run(async () => {
      const { stdin } = process;
      // A background job that reads its terminal is stopped.
      if (stdin.isTTY && !statProcess(process.pid)?.foreground) return void guest.input.end();
      this.#guest = guest;
      if (guest.tty && stdin.isTTY) stdin.setRawMode(true);
      stdin.on('error', () => guest.input.end()).pipe(guest.input);
    });
  }

  /** The command has ended. Any prompt ends too. */
  close(): Promise<void> {
    this.#closing.abort();
    return this.#turns.run(async () => {
      if (this.#guest?.tty && process.stdin.isTTY && process.stdin.isRaw) process.stdin.setRawMode(false);
    });
  }

  get closing(): AbortSignal {
    return this.#closing.signal;
  }

  /** Writes the guest's output, after any prompt that is showing. Says whether the reader is still there. */
  async show(stream: NodeJS.WriteStream, bytes: Buffer): Promise<boolean> {
    // The turn does not last until the write has ended, or a stalled pipe would keep prompts away.
    const { failure } = await this.#turns.run(async () => {
      const shown = stream.isTTY ? (this.#filters.get(stream) as TerminalFilter).push(bytes) : bytes;
      if (stream.isTTY) this.#modes.note(shown);
      if (shown.length > 0 && (stream === process.stderr || (stream.isTTY && process.stderr.isTTY))) {
        this.#midLine = shown.at(-1) !== 0x0a;
        this.#hasShown = true;
      }
      return { failure: new Promise((resolve) => stream.write(shown, resolve)) };
    });
    return !(await failure);
  }

  /** A message of Stockade's own, on lines of its own. It may quote the guest. */
  say(message: string): Promise<void> {
    return this.#turns.run(async () => {
      const plain = this.#hasShown && process.stderr.isTTY ? PLAIN_TEXT : '';
      process.stderr.write(plain + (this.#midLine ? '\n' : ''));
      this.#midLine = false;
      say(message.split(/\n */).map(terminalText).join('\n  '));
    });
  }

  /** Runs `prompt` while the guest's output waits and it gets no keys. `prompt` undoes the guest's modes, and redoes them. */
  borrow<T>(prompt: (modes: TerminalModes) => Promise<T>): Promise<T> {
    return this.#turns.run(async () => {
      const typedTo = process.stdin.isTTY ? this.#guest?.input : undefined;
      if (typedTo) process.stdin.unpipe(typedTo);
      try {
        return await prompt(this.#modes);
      } finally {
        this.#midLine = false;
        if (typedTo?.writable) process.stdin.pipe(typedTo);
        if (this.#modes.onOtherScreen) this.#guest?.redraw();
      }
    });
  }

  /** Does what Ctrl-C would have done, had no prompt taken it. */
  interrupt(): void {
    if (this.#guest?.tty && process.stdin.isTTY) this.#guest.input.write('\x03');
    else process.kill(process.pid, 'SIGINT');
  }
}
