import { z } from 'zod';
import { StockadeError } from '../../core/errors.ts';
import { readReply } from '../../core/post.ts';
import type { RegistryLogin } from '../../core/registry-login.ts';
import { KiB } from '../../core/units.ts';
import { jsonOf } from './documents.ts';
import type { Answer, ImageHosts } from './image-hosts.ts';

const TIMEOUT_MS = 30_000;
const MAX_REPLY_BYTES = 256 * KiB;

const headerValue = z.string().regex(/^[!-~]+$/);
const optionalToken = headerValue.optional().catch(undefined);
const tokenReply = z.object({ token: optionalToken, access_token: optionalToken }).catch({});
const ecrReply = z.object({ authorizationData: z.tuple([z.object({ authorizationToken: headerValue })], z.unknown()) });
const ecrRefusal = z.object({ __type: z.string().regex(/^[A-Za-z]{1,64}Exception$/) });

const base64 = (text: string): string => Buffer.from(text).toString('base64');

async function jsonIn({ reply, url }: Answer, hosts: ImageHosts): Promise<unknown> {
  return jsonOf(await readReply(reply, MAX_REPLY_BYTES).catch((error) => Promise.reject(hosts.explain(url, error))));
}

/** The secret key itself goes nowhere: it signs a request to AWS for a password that lasts 12 hours. */
async function askEcr(login: Extract<RegistryLogin, { type: 'aws' }>, hosts: ImageHosts): Promise<string> {
  const { awsRegion: region, awsAccessKeyId: accessKeyId, awsSecretAccessKey: secretAccessKey } = login;
  const { AwsV4Signer } = await import('aws4fetch');
  const url = `https://api.ecr.${region}.amazonaws.com${region.startsWith('cn-') ? '.cn' : ''}/`;
  const request = { method: 'POST', body: '{}' };
  const unsigned = {
    'Content-Type': 'application/x-amz-json-1.1',
    'X-Amz-Target': 'AmazonEC2ContainerRegistry_V20150921.GetAuthorizationToken',
  };
  const keys = { accessKeyId, secretAccessKey, region, service: 'ecr' };
  const { headers } = await new AwsV4Signer({ url, ...request, headers: unsigned, ...keys }).sign();
  const answer = await hosts.ask(new URL(url), {
    ...request,
    headers: Object.fromEntries(headers),
    timeoutMs: TIMEOUT_MS,
  });
  const json = await jsonIn(answer, hosts);
  const token = ecrReply.safeParse(json).data?.authorizationData[0].authorizationToken;
  if (answer.status === 200 && token) return token;
  if (answer.status < 400 || answer.status > 403)
    throw hosts.failure(answer.url, `it answered ${answer.status}, with no token`);
  throw new StockadeError(
    'denied',
    `AWS refused the login (${ecrRefusal.safeParse(json).data?.__type ?? answer.status})`,
    {
      hint: 'Check the keys and the region, and that they may call ecr:GetAuthorizationToken.',
    },
  );
}

/** The value of an Authorization header. */
export async function basicOf(login: RegistryLogin, hosts: ImageHosts): Promise<string> {
  if (login.type === 'aws') return `Basic ${await askEcr(login, hosts)}`;
  const pair = login.type === 'gcp' ? `_json_key:${login.serviceAccountJson}` : `${login.username}:${login.password}`;
  return `Basic ${base64(pair)}`;
}

export interface Challenge {
  realm: string;
  service?: string;
  scope?: string;
}

/** The Bearer challenge in a WWW-Authenticate header, which may hold others before and after it (RFC 9110, 11.6.1). */
export function bearerChallengeOf(header: string): Challenge | undefined {
  const found = new Map<string, string>();
  let scheme = '';
  for (const [, word = '', quoted, bare] of header.matchAll(/([\w-]+)(?:\s*=\s*(?:"((?:[^"\\]|\\.)*)"|([^\s,]*)))?/g)) {
    const value = quoted?.replace(/\\(.)/g, '$1') ?? bare;
    if (value === undefined) scheme = word.toLowerCase();
    else if (scheme === 'bearer') found.set(word.toLowerCase(), value);
  }
  const realm = found.get('realm');
  return realm ? { realm, service: found.get('service'), scope: found.get('scope') } : undefined;
}

/** The value of an Authorization header, or the answer of a token service that gave none. */
export async function askForBearer(
  { realm, service, scope = '' }: Challenge,
  basic: string | undefined,
  hosts: ImageHosts,
): Promise<string | Answer> {
  const url = URL.parse(realm, hosts.origin);
  if (!url) throw hosts.failure(new URL(hosts.origin), 'its token service has no valid URL');
  if (service) url.searchParams.append('service', service);
  for (const each of scope.split(' ')) url.searchParams.append('scope', each);
  const answer = await hosts.ask(url, { headers: {}, authorization: basic, timeoutMs: TIMEOUT_MS });
  if (answer.status !== 200) return answer;
  const { token, access_token } = tokenReply.parse(await jsonIn(answer, hosts));
  if (token ?? access_token) return `Bearer ${token ?? access_token}`;
  throw hosts.failure(answer.url, 'its token service gave no token');
}
