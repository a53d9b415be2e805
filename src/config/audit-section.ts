import { z } from 'zod';
import { parsePrivateKey, parsePublicKey, publicKeyText } from '../core/ed25519.ts';
import { duration, section } from '../policy/schema.ts';
import type { Surroundings } from './config-files.ts';
import { inlineOrFile, receiverKeys, receiverToken, receiverUrl } from './receiver.ts';

const HOUR_MS = 3_600_000;
const PUBLIC_KEY_ERROR = 'expected a public key, as "stockade audit key" prints it';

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
    sink: section({ ...receiverKeys, token: receiverToken.optional(), tokenFile: file.pipe(receiverToken).optional() })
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
