import { generateKeyPairSync } from 'node:crypto';
import { rootCertificates } from 'node:tls';
import { z } from 'zod';
import { hostWithoutFiles } from '../../src/config/host-view.ts';
import { configSchema } from '../../src/config/schema.ts';

const TOKEN = 'ab'.repeat(32);

/** What a file that an example names would hold. */
function standIn(name) {
  if (/database/.test(name)) return 'postgres://a.test/a';
  if (/audit/.test(name)) return generateKeyPairSync('ed25519').privateKey.export({ type: 'pkcs8', format: 'pem' });
  if (/\.(pem|crt)$/.test(name)) return rootCertificates[0];
  return /\.secret$/.test(name) ? `whsec_${TOKEN}` : TOKEN;
}

const env = new Proxy({}, { get: (_, name) => (/_(KEY|KEY_ID|TOKEN)$/.test(String(name)) ? TOKEN : undefined) });

/** The loader's own schema, on a host where every file and key that an example names is there. */
export const loader = configSchema({ env, file: z.string().transform(standIn) }, hostWithoutFiles({}));

export const problemsOf = (config) =>
  loader
    .safeParse(config)
    .error?.issues.map(({ path, keys = [], message }) => `${[...path, ...keys].join('.')}: ${message}`) ?? [];

/** An example may show just the inside of a policy. */
export function asWholeConfig(example) {
  const inPolicy = { policies: { example } };
  return problemsOf(example).length > 0 && problemsOf(inPolicy).length === 0 ? inPolicy : example;
}
