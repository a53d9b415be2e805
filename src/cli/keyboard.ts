import { closeSync, openSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { ReadStream, WriteStream } from 'node:tty';
import { tolerating } from '../core/errors.ts';
import { statProcess } from '../core/process-identity.ts';

/** What was typed ahead, and the terminal's replies to a guest's queries, have come once it has been quiet this long. */
const QUIET_MS = 150;
const MAX_QUIET_WAITS = 10;
const MAX_LINE_LENGTH = 500;
// biome-ignore lint/suspicious/noControlCharactersInRegex: arrow keys, and replies that come late, are escape sequences
const SEQUENCE = /\x1b(\[[0-?]*[ -/]*[@-~]|O.|[P\]^_X][^\x07\x1b]*(\x07|\x1b\\))?/g;

export const INTERRUPTED = Symbol('Ctrl-C');

/** The controlling terminal in raw mode, wherever stdin and stdout lead. */
export class Keyboard {
  readonly #descriptors: number[];
  readonly #input: ReadStream;
  readonly #output: WriteStream;
  #keys: string[] = [];
  #interrupted = false;
  #wake: (() => void) | undefined;

  /** Undefined if there is no terminal, or this is a background job, which would be stopped. */
  static open(): Keyboard | undefined {
    if (!statProcess(process.pid)?.foreground) return undefined;
    return tolerating(
      ['ENXIO', 'ENOENT', 'EACCES', 'EIO'],
      () => new Keyboard(openSync('/dev/tty', 'r'), openSync('/dev/tty', 'w')),
    );
  }

  private constructor(input: number, output: number) {
    this.#descriptors = [input, output];
    this.#output = new WriteStream(output).on('error', () => {});
    const take = (text: string): void => {
      this.#interrupted ||= text.includes('\x03') || text.includes('\x04');
      this.#keys = this.#keys.concat([...text.replace(SEQUENCE, '')]);
      this.#wake?.();
    };
    const hangUp = (): void => take('\x04');
    this.#input = new ReadStream(input).on('error', hangUp).on('end', hangUp);
    this.#input.setRawMode(true).setEncoding('utf8').on('data', take);
  }

  get size(): { columns: number; rows: number } {
    return { columns: this.#output.columns || 80, rows: this.#output.rows || 24 };
  }

  write(text: string): void {
    this.#output.write(text);
  }

  /** Throws away all that has come, and is on its way, except for Ctrl-C. */
  async discardInput(): Promise<void> {
    for (let waits = 0, heard = true; heard && waits < MAX_QUIET_WAITS; waits++) {
      heard = false;
      this.#wake = () => (heard = true);
      await sleep(QUIET_MS);
      this.#keys = [];
    }
  }

  /** Echoes what is typed. Undefined if `signal` fires first. */
  async readLine(signal: AbortSignal): Promise<string | typeof INTERRUPTED | undefined> {
    const line: string[] = [];
    const wake = (): void => this.#wake?.();
    signal.addEventListener('abort', wake);
    try {
      while (!signal.aborted) {
        if (this.#interrupted) return INTERRUPTED;
        const key = this.#keys.shift();
        if (key === undefined) await new Promise<void>((resolve) => (this.#wake = resolve));
        else if (key === '\r' || key === '\n') return line.join('');
        else if (key === '\x7f' || key === '\b') this.write('\b \b'.repeat(line.splice(-1).length));
        else if (key === '\x15') this.write('\b \b'.repeat(line.splice(0).length));
        else if (/\P{C}/u.test(key) && line.length < MAX_LINE_LENGTH) {
          line.push(key);
          this.write(key);
        }
      }
      return undefined;
    } finally {
      signal.removeEventListener('abort', wake);
      this.write('\n');
    }
  }

  close(): void {
    this.#input.setRawMode(false).destroy();
    this.#output.destroy();
    // libuv works on a descriptor of its own if it can open the terminal again, and then leaves ours open.
    for (const descriptor of this.#descriptors) tolerating(['EBADF'], () => closeSync(descriptor));
  }
}
