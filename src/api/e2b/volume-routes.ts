import type { Hono } from 'hono';
import { z } from 'zod';
import type { Caller } from '../../access/caller.ts';
import { StockadeError } from '../../core/errors.ts';
import { volumeName } from '../../policy/volume-rules.ts';
import type { Volume } from '../../volumes/volume.ts';
import { bodyOf, type RestEnv } from '../rest-context.ts';
import type { Services } from '../services.ts';
import type { Documented, Schemas } from './replies.ts';

export { addVolumeContentRoutes } from './volume-content.ts';

const newVolume = z.strictObject({ name: volumeName });

const listed = ({ id, name }: Volume): Schemas['Volume'] => ({ volumeID: id, name });

/** E2B answers 400 for a name that is taken. */
function asBadRequest(error: StockadeError): never {
  throw error.code === 'already_exists' ? new StockadeError('invalid_argument', error.message) : error;
}

export function addVolumeRoutes(app: Hono<RestEnv>, { volumes, volumeTokens }: Services): void {
  const withToken = (caller: Caller, volume: Volume): Schemas['VolumeAndToken'] => ({
    ...listed(volume),
    token: volumeTokens.issue(caller, volume),
  });
  app.get('/volumes', (c) =>
    c.json(volumes.list(c.var.caller).map(listed) satisfies Documented<'/volumes', 'get', 200>),
  );
  app.post('/volumes', async (c) => {
    const volume = await volumes.create(c.var.caller, await bodyOf(c, newVolume)).catch(asBadRequest);
    return c.json(withToken(c.var.caller, volume) satisfies Documented<'/volumes', 'post', 201>, 201);
  });
  app.get('/volumes/:id', (c) => {
    const volume = volumes.get(c.var.caller, c.req.param('id'), { writable: false });
    return c.json(withToken(c.var.caller, volume) satisfies Documented<'/volumes/{volumeID}', 'get', 200>);
  });
  app.delete('/volumes/:id', async (c) => {
    await volumes.remove(c.var.caller, c.req.param('id'));
    return c.body(null, 204);
  });
}
