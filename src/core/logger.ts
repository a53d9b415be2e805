import { terminalText } from './terminal-text.ts';

/** For the operator: one line for each thing that went wrong. What callers did is in the audit log. */
export type Logger = (message: string, error?: unknown) => void;

export function stderrLogger(name: string): Logger {
  // Whoever started the process may have closed the pipe, which is no reason to stop serving.
  process.stderr.on('error', () => {});
  return (message, error) => {
    const cause = error === undefined ? '' : `: ${error instanceof Error ? error.message : String(error)}`;
    process.stderr.write(`${new Date().toISOString()} ${name}: ${terminalText(message + cause)}\n`);
  };
}
