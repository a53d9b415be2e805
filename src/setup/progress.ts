import { terminalText } from '../core/terminal-text.ts';
import { withProgramName } from './called-as.ts';

/** Set-up speaks on stderr only, so that a command's own output stays clean. */
export function say(message: string): void {
  process.stderr.write(`stockade: ${withProgramName(message)}\n`);
}

export interface Progress {
  /** `fraction` runs from 0 to 1. */
  update(fraction: number, detail: string): void;
  end(): void;
}

/** A bar that redraws itself on a terminal, and a line for each tenth elsewhere. */
export function showProgress(title: string): Progress {
  const { stderr } = process;
  const startedAt = Date.now();
  let shown = -1;
  say(title);
  return {
    update(fraction, detail) {
      const percent = Math.max(shown, Math.floor(fraction * 100));
      const bar = '#'.repeat(Math.floor(percent / 5)).padEnd(20, '.');
      const seconds = Math.round((Date.now() - startedAt) / 1000);
      const line = `  [${bar}] ${String(percent).padStart(3)}%  ${seconds}s  ${terminalText(detail)}`;
      if (stderr.isTTY) stderr.write(`\r${line.slice(0, (stderr.columns || 80) - 1)}\x1b[K`);
      else if (Math.floor(percent / 10) > Math.floor(shown / 10)) stderr.write(`${line}\n`);
      shown = percent;
    },
    end() {
      if (stderr.isTTY) stderr.write('\r\x1b[K');
    },
  };
}
