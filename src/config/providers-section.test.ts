import { expect, test } from 'vitest';
import { redacted } from '../core/sensitive.ts';
import { surroundingsOf } from './config-files.ts';
import { providersSection } from './providers-section.ts';

const schema = providersSection(
  surroundingsOf('/nowhere/stockade.yaml', { KEY: 'made-up\r\n', OPENAI_API_KEY: 'ambient' }),
);

test('the built-in providers have no key until the config gives one, which is then hidden', () => {
  expect(schema.parse(null).openai).toEqual({ api: 'openai', url: 'https://api.openai.com/v1' });
  const { anthropic } = schema.parse({ Anthropic: { url: 'http://localhost:1/v1/', key: { env: 'KEY' } } });
  expect(anthropic).toEqual({ api: 'anthropic', url: 'http://localhost:1', key: { sensitive: 'made-up' } });
  expect(JSON.stringify(redacted(anthropic))).not.toContain('made-up');
});

test.each([
  [{ url: 'https://a.test' }, 'openai or anthropic'],
  [{ api: 'openai' }, 'expected a URL'],
  [{ api: 'openai', url: '127.0.0.1:1234' }, 'expected a URL'],
  [{ api: 'openai', url: 'http://a.test/v1' }, 'plainHttp: true'],
  [{ api: 'openai', url: 'https://me:pw@a.test' }, 'no login'],
  [{ api: 'openai', url: 'https://a.test', key: { env: 'UNSET' } }, 'that variable'],
  [{ api: 'openai', url: 'https://a.test', key: { env: 'KEY', secret: 'both' } }, 'expected one of'],
  [{ api: 'openai', url: 'https://a.test', key: 'inline' }, 'secret, file, env'],
])('%j is refused', (local, message) => {
  expect(schema.safeParse({ local }).error.issues[0].message).toContain(message);
});
