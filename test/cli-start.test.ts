import { readdirSync, readFileSync } from 'node:fs';
import { expect, test } from 'vitest';

test('what every command of the CLI loads has no validator in it', () => {
  const chunks = readdirSync('dist').filter((name) => /^cli-start-[\w-]{8}\.mjs$/.test(name));
  expect(chunks).toHaveLength(1);
  expect(readFileSync(`dist/${chunks[0]}`, 'utf8').includes('ZodError')).toBe(false);
});
