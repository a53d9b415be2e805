import type { Hono } from 'hono';
import { StockadeError } from '../../core/errors.ts';
import type { RestEnv } from '../rest-context.ts';
import type { Services } from '../services.ts';

export function addSecretRoutes(app: Hono<RestEnv>, _services: Services): void {
  app.all('/secrets/*', () => {
    throw new StockadeError('not_implemented', 'This version of Stockade does not support secrets');
  });
}
