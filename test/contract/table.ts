import { TIERS } from '../../src/core/tiers.ts';
import { DIFFERENCES, PARTS } from './differences.ts';

const line = (cells) => `| ${cells.join(' | ')} |\n`;

/** For the manual. */
export function differencesTable() {
  const rows = [
    ['', ...TIERS.map((tier) => `\`${tier}\``)],
    ['---', ...TIERS.map(() => '---')],
    ...Object.values(DIFFERENCES).map((row) => [row.title, ...TIERS.map((tier) => row[tier].says)]),
  ];
  const tested = `One suite of tests runs in all three tiers: ${Object.values(PARTS).join('; ')}.`;
  return `${tested}\nIt also observes each cell of this table.\n\n${rows.map(line).join('')}`;
}
