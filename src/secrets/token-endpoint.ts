import type { IncomingMessage } from 'node:http';
import { z } from 'zod';
import { type Poster, readReply } from '../core/post.ts';
import { KiB } from '../core/units.ts';
import type { Contents, Renewal } from './secret.ts';
import { secretValue } from './secret-input.ts';

const TIMEOUT_MS = 20_000;
const MAX_REPLY_BYTES = 256 * KiB;

/** RFC 6749, 5.1 and 5.2. A field that is malformed counts as missing, so that it does not cost us the others. */
const replySchema = z
  .object({
    access_token: secretValue.optional().catch(undefined),
    refresh_token: secretValue.optional().catch(undefined),
    expires_in: z
      .union([z.number(), z.string().regex(/^\d+$/).transform(Number)])
      .optional()
      .catch(undefined),
    error: z
      .enum([
        'invalid_request',
        'invalid_client',
        'invalid_grant',
        'unauthorized_client',
        'unsupported_grant_type',
        'invalid_scope',
      ])
      .optional()
      .catch(undefined),
  })
  .catch({});

export type TokenReply = z.output<typeof replySchema> & { status: number };

function requestOf({ grant, clientId, clientAuth, scope, audience }: Renewal, contents: Contents) {
  const refreshes = grant === 'refresh_token';
  const clientSecret = refreshes ? contents.clientSecret : contents.value;
  const inHeader = clientAuth === 'basic' && clientSecret !== undefined;
  const fields = {
    ...{ grant_type: grant, scope, audience, refresh_token: refreshes ? contents.value : undefined },
    ...(!inHeader && { client_id: clientId, client_secret: clientSecret }),
  };
  const body = new URLSearchParams(Object.entries(fields).filter((field): field is [string, string] => !!field[1]));
  const headers: Record<string, string> = {
    Accept: 'application/json',
    'Content-Type': 'application/x-www-form-urlencoded',
  };
  // RFC 6749, 2.3.1: each half is encoded first.
  if (inHeader) headers.Authorization = `Basic ${btoa([clientId, clientSecret].map(encodeURIComponent).join(':'))}`;
  return { headers, body: String(body) };
}

async function readToken(response: IncomingMessage): Promise<TokenReply> {
  const body = await readReply(response, MAX_REPLY_BYTES);
  const status = response.statusCode ?? 0;
  try {
    return { ...replySchema.parse(JSON.parse(new TextDecoder().decode(body))), status };
  } catch {
    return { status };
  }
}

export function askForToken(renewal: Renewal, contents: Contents, post: Poster): Promise<TokenReply> {
  return post({ url: renewal.url, ...requestOf(renewal, contents), timeoutMs: TIMEOUT_MS }, readToken);
}
