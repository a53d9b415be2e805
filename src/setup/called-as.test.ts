import { afterEach, expect, test, vi } from 'vitest';
import { withProgramName } from './called-as.ts';

afterEach(() => vi.unstubAllEnvs());

const hints = (name: string): string =>
  `Run "${name} doctor", or: ${name} stop --kill, or eval "$(${name} env)". See stockade.yaml, or the stockade account.`;

test.each([
  ['./stockade', '/nowhere', './stockade'],
  [`${process.cwd()}/node_modules/.bin/stockade`, `${process.cwd()}/node_modules/.bin`, 'npx stockade'],
  ['./stockade', `${import.meta.dirname}/../..`, 'stockade'],
  ['./$(odd)/stockade', '/nowhere', 'stockade'],
])('called as %s with %s on the PATH, hints say %s', (called, path, name) => {
  vi.stubEnv('STOCKADE_CALLED_AS', called).stubEnv('PATH', path);
  expect(withProgramName(hints('stockade'))).toBe(hints(name));
});
