import { z } from 'zod';
import { parsePrivateKey, parsePublicKey, publicKeyText } from '../core/ed25519.ts';
import { duration, section } from '../policy/schema.ts';
import type { Surroundings } from './config-files.ts';
import { inlineOrFile, receiverKeys, receiverUrl } from './receiver.ts';

const HOUR_MS = 3_600_000;
const TOKEN_ERROR = 'expected a token on one line, of ASCII with no spaces';
const PUBLIC_KEY_ERROR = 'expected a public key, as "stockade audit key" prints it';

const token = z
  .string({ error: TOKEN_ERROR })
  .trim()
  .regex(/^[!-~]{1,8192}$/, { error: TOKEN_ERROR })
  .transform((sensitive) => ({ sensitive }));

const privateKey = z
  .string()
  .refine(parsePrivateKey, {
    error: 'expected an Ed25519 key in PEM with no passphrase, as "openssl genpkey -algorithm ed25519" makes it',
  })
  .transform((sensitive) => ({ sensitive }));

const publicKey = z.string({ error: PUBLIC_KEY_ERROR }).transform((text, context) => {
  const key = parsePublicKey(text);
  if (!key) context.addIssue({ code: 'custom', message: PUBLIC_KEY_ERROR });
  return key ? publicKeyText(key) : z.NEVER;
});

export const auditSection = ({ file }: Surroundings) =>
  section({
    signingKeyFile: file.pipe(privateKey).optional(),
    formerKeys: z.array(publicKey, { error: 'expected a list of public keys' }).nullish(),
    // At least an hour, so that "6m" meant as months cannot empty the log.
    retention: duration(HOUR_MS, 36_500 * 24 * HOUR_MS).optional(),
    sink: section({ ...receiverKeys, token: token.optional(), tokenFile: file.pipe(token).optional() })
      .transform((sink, context) => ({
        url: receiverUrl(sink, context),
        token: inlineOrFile('token', [sink.token, sink.tokenFile], context),
      }))
      .nullish(),
  }).transform(({ signingKeyFile, formerKeys, retention, sink }) => ({
    signingKey: signingKeyFile,
    formerKeys: formerKeys ?? [],
    retentionMs: retention,
    sink: sink ?? undefined,
  }));

export type AuditSettings = z.output<ReturnType<typeof auditSection>>;
