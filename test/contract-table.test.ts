import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { differencesTable } from './contract/table.ts';

const PAGE = `${import.meta.dirname}/../docs/tiers.md`;
const TABLE = /(?<=<!-- differences: begin -->\n).*(?=<!-- differences: end -->)/s;

test("the manual's table of tiers is the suite's; `npm test -- contract-table --update` writes it", async () => {
  const page = readFileSync(PAGE, 'utf8');
  expect(page).toMatch(TABLE);
  await expect(page.replace(TABLE, differencesTable)).toMatchFileSnapshot(PAGE);
});
