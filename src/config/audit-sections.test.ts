import { generateKeyPairSync } from 'node:crypto';
import { writeFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { scratchDirectory } from '../../test/support/scratch.ts';
import { redacted } from '../core/sensitive.ts';
import { parseConfig } from './load.ts';

const SECRET = `whsec_${'hush'.repeat(8)}`;
const pem = (type) => generateKeyPairSync(type).privateKey.export({ type: 'pkcs8', format: 'pem' });

function load(text) {
  const directory = scratchDirectory();
  const files = { secret: `${SECRET}\n`, key: pem('ed25519'), ed448: pem('ed448') };
  for (const [name, content] of Object.entries(files))
    writeFileSync(`${directory}/${name}`, `\ufeff${content.replaceAll('\n', '\r\n')}`);
  writeFileSync(`${directory}/cr`, files.key.replaceAll('\n', '\r'));
  writeFileSync(`${directory}/wide`, `\ufeff${SECRET}`, 'utf16le');
  return parseConfig(text, `${directory}/stockade.yaml`);
}

test.each(['', 'audit:\nalerts:\nwebhooks:', 'audit:\n  sink:'])(
  'with %j all is kept, and alerts freeze nothing',
  (text) => {
    const { audit, alerts, webhooks } = load(text);
    expect([audit, webhooks]).toEqual([{ formerKeys: [] }, []]);
    expect(alerts).toEqual({
      denials: { count: 20, withinMs: 10_000, freeze: false },
      limit: { freeze: false },
      violation: { freeze: false },
      quietMs: 60_000,
    });
  },
);

test('files may have a BOM and CRLF, and all that may be secret is marked', () => {
  const config = load(`
audit: { signingKeyFile: key, retention: 90d, sink: { url: "http://logs.test/hush", plainHttp: true, tokenFile: secret } }
webhooks: [{ url: "http://localhost/hush", secretFile: secret, events: [Alert] }]`);
  expect(config.audit.sink.token.sensitive).toBe(SECRET);
  expect(load('audit: { signingKeyFile: cr }').audit.signingKey.sensitive).toContain('KEY-----\n');
  expect(config.webhooks[0].events).toEqual(['alert']);
  expect(JSON.stringify(redacted(config))).not.toMatch(/hush|PRIVATE/);
});

test.each([
  ['audit: { retention: 6m }', 'audit.retention: expected a duration'],
  ['audit: { signingKeyFile: ed448 }', 'expected an Ed25519 key'],
  ['audit: { signingKeyFile: absent }', 'cannot read'],
  ['webhooks: [{ url: "https://a.test", secretFile: wide }]', 'it is UTF-16'],
  ['audit: { formerKeys: [hush] }', 'expected a public key'],
  ['audit: { sink: {} }', 'audit.sink.url: expected a URL'],
  ['audit: { sink: { url: hush } }', 'expected a URL'],
  ['audit: { sink: { url: "http://127.0.0.1.hush.test" } }', 'plainHttp'],
  ['audit: { sink: { url: "https://a.test", token: "hush\\nX: y" } }', 'one line'],
  ['audit: { sink: { url: "https://a.test", token: hush, tokenFile: secret } }', 'not both'],
  ['webhooks: { url: "https://a.test" }', 'expected a list'],
  ['webhooks: [{ url: "https://a.test" }]', 'a secret or a secretFile is needed'],
  ['webhooks: [{ url: "https://a.test", secret: whsec_hush }]', 'at least 24 bytes'],
  ['webhooks: [{ url: "http://hush.test", secretFile: secret }]', 'plainHttp'],
  ['webhooks: [{ url: "https://a.test", secretFile: secret, events: [alerts] }]', 'one or more of alert'],
  ['alerts: { denials: { count: 0 } }', 'from 1 to 1000'],
  ['alerts: { limit: { enabled: false, freeze: true } }', 'cannot freeze'],
])('%s is refused, and not quoted', (text, problem) => {
  expect(() => load(text)).toThrow(problem);
  expect(() => load(text)).not.toThrow('hush');
});
