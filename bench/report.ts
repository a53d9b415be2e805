export interface Row {
  what: string;
  unit: 'ms' | 'µs' | 'MB' | 'req/s';
  value: number;
  baseline?: { name: string; value: number };
  /** A bound on the ratio to the baseline, on what is added to the baseline, or on the value itself. */
  target?: { maxRatio: number } | { minRatio: number } | { maxAdded: number } | { maxValue: number };
  /** How many samples stand behind the figure. */
  samples: number | string;
}

function amount(value: number, unit: Row['unit']): string {
  const digits = value < 10 ? 2 : value < 100 ? 1 : 0;
  return `${value.toLocaleString('en-US', { minimumFractionDigits: digits, maximumFractionDigits: digits })} ${unit}`;
}

function judge({ target, value, unit, baseline }: Row, ratio: number): [target: string, result: string] {
  if (!target) return ['', ''];
  const result = (met: boolean): string => (met ? 'met' : '**missed**');
  if ('minRatio' in target) return [`at least ${target.minRatio}x`, result(ratio >= target.minRatio)];
  if ('maxAdded' in target) {
    const added = value - (baseline?.value ?? Number.NaN);
    return [`adds at most ${target.maxAdded} ${unit}`, `${result(added <= target.maxAdded)}: ${amount(added, unit)}`];
  }
  return 'maxRatio' in target
    ? [`at most ${target.maxRatio}x`, result(ratio <= target.maxRatio)]
    : [`at most ${target.maxValue} ${unit}`, result(value <= target.maxValue)];
}

function cells(row: Row): string[] {
  const { what, unit, value, baseline, samples } = row;
  const ratio = value / (baseline?.value ?? Number.NaN);
  return [
    what,
    baseline ? `${ratio.toFixed(2)}x` : '',
    amount(value, unit),
    baseline ? `${baseline.name}: ${amount(baseline.value, unit)}` : '',
    ...judge(row, ratio),
    String(samples),
  ];
}

/** Markdown, padded so that it reads in a terminal too. */
export function formatTable(rows: Row[]): string {
  const head = ['Measure', 'Ratio', 'Stockade', 'Baseline', 'Target', 'Result', 'Samples'];
  const body = rows.map(cells);
  const widths = head.map((title, column) => Math.max(title.length, ...body.map((row) => row[column]?.length ?? 0)));
  const line = (row: string[]): string => `| ${row.map((cell, at) => cell.padEnd(widths[at] ?? 0)).join(' | ')} |`;
  const table = [head, widths.map((width) => '-'.repeat(width)), ...body].map(line).join('\n');
  return `${table}\n\nFigures are medians unless marked. A ratio is Stockade over its baseline, so lower is better, but for req/s.`;
}
