import { readFile } from 'node:fs/promises';
import { promisify } from 'node:util';
import { gzip } from 'node:zlib';
import type { Hono } from 'hono';
import { z } from 'zod';
import { isLink } from '../../access/sign-ins.ts';
import { errnoOf, StockadeError } from '../../core/errors.ts';
import { sha256 } from '../../core/ids.ts';
import { KiB } from '../../core/units.ts';
import { bodyOf, isoTime, type RestContext, type RestEnv } from '../rest-context.ts';
import type { Services } from '../services.ts';

export const DASHBOARD_PATH = '/dashboard/';

const POLICY = [
  "default-src 'none'",
  ...['script', 'style', 'img', 'connect'].map((kind) => `${kind}-src 'self'`),
  ...['base-uri', 'form-action', 'frame-ancestors', 'trusted-types'].map((name) => `${name} 'none'`),
  "require-trusted-types-for 'script'",
];

const HEADERS = {
  'Content-Security-Policy': POLICY.join('; '),
  'Cross-Origin-Opener-Policy': 'same-origin',
  'Cross-Origin-Resource-Policy': 'same-origin',
  'Referrer-Policy': 'no-referrer',
  'X-Frame-Options': 'DENY',
  'Cache-Control': 'no-cache',
  Vary: 'Accept-Encoding',
};

const TYPES: Record<string, string> = {
  html: 'text/html',
  js: 'text/javascript',
  css: 'text/css',
  svg: 'image/svg+xml',
};

/** The dashboard's files lie among the server's own, which these names cannot reach. */
const FILE_NAME = /^web-[\w.-]{1,80}\.(html|js|css|svg)$/;

const signInBody = z.strictObject({ secret: z.string().trim().min(1, { error: 'expected a key' }).max(200) });

export interface SignInJson {
  token: string;
  expiresAt: string;
}

function noFile(): StockadeError {
  return new StockadeError('not_found', 'The dashboard has no such file', { hint: `Open ${DASHBOARD_PATH} again.` });
}

async function load(name: string) {
  const plain = await readFile(`${import.meta.dirname}/${name}`).catch((error: unknown) => {
    throw errnoOf(error) === 'ENOENT' ? noFile() : error;
  });
  return { plain, packed: await promisify(gzip)(plain), tag: `W/"${sha256(plain).slice(0, 16)}"` };
}

/** These come before the check of the API key. The files hold nothing but the program. */
export function addDashboardPages(app: Hono<RestEnv>, { keys, address }: Services): void {
  const files = new Map<string, Awaited<ReturnType<typeof load>>>();
  const serve = async (c: RestContext, name: string): Promise<Response> => {
    const type = TYPES[FILE_NAME.exec(name)?.[1] ?? ''];
    if (!type) throw noFile();
    const file = files.get(name) ?? (await load(name));
    files.set(name, file);
    const headers = { ...HEADERS, 'Content-Type': `${type}; charset=utf-8`, ETag: file.tag };
    if (c.req.header('If-None-Match') === file.tag) return c.body(null, 304, headers);
    if (!/\bgzip\b/.test(c.req.header('Accept-Encoding') ?? '')) return c.body(file.plain, 200, headers);
    return c.body(file.packed, 200, { ...headers, 'Content-Encoding': 'gzip' });
  };

  app.get('/', async (c, next) =>
    c.req.header('Accept')?.includes('text/html') ? c.redirect(DASHBOARD_PATH) : next(),
  );
  app.get(DASHBOARD_PATH.slice(0, -1), (c) => c.redirect(DASHBOARD_PATH));
  app.get(DASHBOARD_PATH, (c) => serve(c, 'web-index.html'));
  app.get(`${DASHBOARD_PATH}:name`, (c) => serve(c, c.req.param('name')));
  app.post(`${DASHBOARD_PATH}sign-in`, async (c) => {
    const { secret } = await bodyOf(c, signInBody, KiB);
    const from = address.clientOf(c.env.incoming);
    const issued = await (isLink(secret)
      ? keys.signIns.redeem(secret, from)
      : keys.signIns.start(keys.authenticate(secret), from));
    const reply: SignInJson = { token: issued.secret, expiresAt: isoTime(issued.expiresAtMs) };
    return c.json(reply, 201, { 'Cache-Control': 'no-store' });
  });
}
