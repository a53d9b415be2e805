import { shellQuoted } from '../core/shell-words.ts';
import { terminalText } from '../core/terminal-text.ts';
import { withProgramName } from '../setup/called-as.ts';

export function print(line: string): void {
  process.stdout.write(`${line}\n`);
}

/** JSON leaves some control characters as they are. Their escapes mean the same, and are safe on a terminal. */
export function printJson(value: unknown): void {
  print(JSON.stringify(value, null, 2).split('\n').map(terminalText).join('\n'));
}

/** With `json`, the rows as they are. Otherwise a table, with `empty` on stderr if there are none. */
export function printList<Row>(
  rows: Row[],
  json: boolean | undefined,
  empty: string,
  columns: Record<string, (row: Row) => string>,
): void {
  if (json) printJson(rows);
  else if (rows.length === 0) process.stderr.write(`${withProgramName(empty)}\n`);
  else printTable(rows, columns);
}

function printTable<Row>(rows: Row[], columns: Record<string, (row: Row) => string>): void {
  const lines = [
    Object.keys(columns),
    ...rows.map((row) => Object.values(columns).map((cell) => terminalText(cell(row)))),
  ];
  const widths = Object.keys(columns).map((_, index) =>
    lines.reduce((widest, line) => Math.max(widest, line[index]?.length ?? 0), 0),
  );
  for (const line of lines)
    print(
      line
        .map((cell, index) => cell.padEnd(widths[index] ?? 0))
        .join('  ')
        .trimEnd(),
    );
}

export function shortTime(iso: string): string {
  return `${iso.slice(0, 19)}Z`;
}

export const shellWord = (text: string): string => (/^[\w.:/-]+$/.test(text) ? text : shellQuoted(text));
