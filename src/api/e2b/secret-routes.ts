import type { Hono } from 'hono';
import { z } from 'zod';
import { StockadeError } from '../../core/errors.ts';
import { parseInput } from '../../core/parse.ts';
import type { Secret } from '../../secrets/secret.ts';
import { type SecretChange, secretHosts, secretMetadata, secretName, secretValue } from '../../secrets/secret-input.ts';
import { bodyOf, isoTime, queryOf, type RestEnv } from '../rest-context.ts';
import type { Services } from '../services.ts';
import { listQuery } from './listing.ts';
import type { Documented, Schemas } from './replies.ts';

const HOSTS_KEY = 'stockade.hosts';

const updateBody = z.strictObject({ value: secretValue, metadata: secretMetadata.nullish() });
const createBody = updateBody.extend({ name: secretName });
const pageQuery = z.object({ limit: listQuery.shape.limit, nextToken: z.string().default('') });

function toChange({ value, metadata: given }: z.output<typeof updateBody>): SecretChange {
  if (!given) return { value };
  const { [HOSTS_KEY]: hosts, ...metadata } = given;
  // A misspelt key would leave the secret with no list.
  if (Object.keys(metadata).some((key) => /^\s*stockade\./i.test(key)))
    throw new StockadeError('invalid_argument', `In a secret's metadata, Stockade's only key is "${HOSTS_KEY}"`);
  const list = hosts?.split(/[\s,]+/).filter(Boolean);
  return { value, metadata, hosts: list && parseInput(secretHosts, list, `The metadata "${HOSTS_KEY}"`) };
}

function reply({ id, name, version, hosts, metadata, createdAtMs, updatedAtMs }: Secret): Schemas['Secret'] {
  return {
    secretID: id,
    name,
    currentVersion: version,
    metadata: hosts.length > 0 ? { ...metadata, [HOSTS_KEY]: hosts.join(',') } : metadata,
    createdAt: isoTime(createdAtMs),
    updatedAt: isoTime(updatedAtMs),
  };
}

export function addSecretRoutes(app: Hono<RestEnv>, { secrets: { catalogue } }: Services): void {
  app.get('/secrets', (c) => {
    const { limit, nextToken } = queryOf(c, pageQuery);
    const rest = catalogue.list(c.var.caller, c.var.caller.project).filter(({ name }) => name > nextToken);
    const page = rest.slice(0, limit);
    if (rest.length > limit) c.header('X-Next-Token', page.at(-1)?.name);
    return c.json(page.map(reply) satisfies Documented<'/secrets', 'get', 200>);
  });
  app.post('/secrets', async (c) => {
    const body = await bodyOf(c, createBody);
    const change = toChange(body);
    const secret = await catalogue.create(c.var.caller, body.name, { ...change, shared: change.hosts && true });
    return c.json(reply(secret) satisfies Documented<'/secrets', 'post', 201>, 201);
  });
  app.get('/secrets/:id', (c) =>
    c.json(
      reply(catalogue.get(c.var.caller, c.req.param('id'))) satisfies Documented<'/secrets/{secretID}', 'get', 200>,
    ),
  );
  app.post('/secrets/:id', async (c) => {
    const secret = await catalogue.update(c.var.caller, c.req.param('id'), toChange(await bodyOf(c, updateBody)));
    return c.json(reply(secret) satisfies Documented<'/secrets/{secretID}', 'post', 200>);
  });
  app.delete('/secrets/:id', async (c) => {
    await catalogue.remove(c.var.caller, c.req.param('id'));
    return c.body(null, 204);
  });
}
