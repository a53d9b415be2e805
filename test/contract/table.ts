import { TIERS } from '../../src/core/tiers.ts';
import { DIFFERENCES, PARTS } from './differences.ts';

const line = (cells) => `| ${cells.join(' | ')} |\n`;

/** For the manual. */
export function differencesTable() {
  const rows = [
    ['', ...TIERS.map((tier) => `\`${tier}\``)],
    ['---', ...TIERS.map(() => '---')],
    ...Object.values(PARTS).map((title) => [title, ...TIERS.map(() => 'Yes')]),
    ...Object.values(DIFFERENCES).map((row) => [row.title, ...TIERS.map((tier) => row[tier].says)]),
  ];
  return rows.map(line).join('');
}
