import { once } from 'node:events';
import * as http from 'node:http';
import { z } from 'zod';
import { StockadeError } from '../core/errors.ts';
import { KiB } from '../core/units.ts';
import { VERSION } from '../core/version.ts';
import type { Dialer } from '../gate/dialer.ts';
import { connectToEndpoint } from './endpoint-socket.ts';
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

/** Its message holds nothing that the endpoint wrote. */
export class EndpointFailure extends Error {}

function requestOf({ grant, clientId, clientAuth, scope, audience }: Renewal, contents: Contents) {
  const refreshes = grant === 'refresh_token';
  const clientSecret = refreshes ? contents.clientSecret : contents.value;
  const inHeader = clientAuth === 'basic' && clientSecret !== undefined;
  const fields = {
    ...{ grant_type: grant, scope, audience, refresh_token: refreshes ? contents.value : undefined },
    ...(!inHeader && { client_id: clientId, client_secret: clientSecret }),
  };
  const body = new URLSearchParams(Object.entries(fields).filter((field): field is [string, string] => !!field[1]));
  const headers: http.OutgoingHttpHeaders = {
    Accept: 'application/json',
    'User-Agent': `Stockade/${VERSION}`,
    'Content-Type': 'application/x-www-form-urlencoded',
  };
  // RFC 6749, 2.3.1: each half is encoded first.
  if (inHeader) headers.Authorization = `Basic ${btoa([clientId, clientSecret].map(encodeURIComponent).join(':'))}`;
  return { headers, body: String(body) };
}

async function readReply(response: http.IncomingMessage): Promise<TokenReply> {
  const chunks: Buffer[] = [];
  let size = 0;
  for await (const chunk of response) {
    size += chunk.length;
    if (size > MAX_REPLY_BYTES) throw new EndpointFailure('sent too long a reply');
    chunks.push(chunk);
  }
  const status = response.statusCode ?? 0;
  try {
    return { ...replySchema.parse(JSON.parse(new TextDecoder().decode(Buffer.concat(chunks)))), status };
  } catch {
    return { status };
  }
}

/** It follows no redirect, which would take the client's secret elsewhere. */
export async function askForToken(renewal: Renewal, contents: Contents, dialer: Dialer): Promise<TokenReply> {
  const { host, pathname, search } = new URL(renewal.url);
  const ending = new AbortController();
  const overdue = setTimeout(() => ending.abort(), TIMEOUT_MS);
  try {
    const { headers, body } = requestOf(renewal, contents);
    const socket = await connectToEndpoint(renewal.url, dialer, ending.signal);
    const options = { method: 'POST', path: pathname + search, headers: { Host: host, ...headers } };
    const request = http.request({ ...options, createConnection: () => socket }).on('error', () => {});
    const [response] = await once(request.end(body), 'response');
    return await readReply(response);
  } catch (error) {
    if (error instanceof EndpointFailure) throw error;
    const code = error instanceof StockadeError ? 'the proxy refused' : (error as NodeJS.ErrnoException).code;
    throw new EndpointFailure(`cannot be reached (${ending.signal.aborted ? 'timed out' : (code ?? 'cut off')})`);
  } finally {
    clearTimeout(overdue);
    ending.abort();
  }
}
