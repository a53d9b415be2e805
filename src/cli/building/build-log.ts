import type { BuildMessage } from '../../api/admin/build-routes.ts';
import { terminalText } from '../../core/terminal-text.ts';

/** Other steps only set something, and are neither cached nor run. */
const DOES_WORK = /^(RUN|COPY|ADD) /;
/** How a pull says that it had nothing to fetch. */
const PULLED_BEFORE = /^Using /;

/** A build's progress, on stderr. With `quietIfCached` it shows nothing until there is work to do. */
export class BuildLog {
  #heldBack: string[] | undefined;
  #isCached = false;
  /** Whether the step that began last has printed anything. */
  hasOutput = false;

  constructor({ quietIfCached = false }) {
    this.#heldBack = quietIfCached ? [] : undefined;
  }

  message(message: BuildMessage): void {
    if (message.type === 'step') {
      const { number, total, label, cached } = message;
      this.hasOutput = false;
      this.#isCached = cached;
      this.#write(
        `[${number}/${total}] ${terminalText(label)}${cached ? '  (cached)' : ''}`,
        !cached && DOES_WORK.test(label),
      );
    } else if (message.level === 'warn') this.say(message.message, !this.#isCached);
    else this.#write(`  ${terminalText(message.message)}`, !PULLED_BEFORE.test(message.message));
  }

  say(message: string, isNews = true): void {
    this.#write(`stockade: ${message.split(/\n */).map(terminalText).join('\n  ')}`, isNews);
  }

  /** The server sends whole lines. The margin keeps one from passing for Stockade's own. */
  output(bytes: Buffer): void {
    this.hasOutput = true;
    for (const line of bytes.toString().replace(/\n$/, '').split('\n'))
      this.#write(`  | ${line.replace(/[^\t]+/g, terminalText)}`, true);
  }

  #write(line: string, isNews: boolean): void {
    if (this.#heldBack && !isNews) this.#heldBack.push(line);
    else {
      process.stderr.write(`${[...(this.#heldBack ?? []), line].join('\n')}\n`);
      this.#heldBack = undefined;
    }
  }
}
