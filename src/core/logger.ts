import { terminalText } from './terminal-text.ts';

/** For the operator: one line for each thing that went wrong. What callers did is in the audit log. */
export type Logger = (message: string, error?: unknown) => void;

export function stderrLogger(name: string, format: () => 'text' | 'json' = () => 'text'): Logger {
  // Whoever started the process may have closed the pipe, which is no reason to stop serving.
  process.stderr.on('error', () => {});
  return (message, failure) => {
    const time = new Date().toISOString();
    const error = failure === undefined ? undefined : failure instanceof Error ? failure.message : String(failure);
    // The escapes of `terminalText` are JSON's too.
    const line =
      format() === 'json'
        ? JSON.stringify({ time, level: error === undefined ? 'info' : 'error', name, message, error })
        : `${time} ${name}: ${message}${error === undefined ? '' : `: ${error}`}`;
    process.stderr.write(`${terminalText(line)}\n`);
  };
}
