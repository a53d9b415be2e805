import type { Hono } from 'hono';
import type { RestEnv } from '../rest-context.ts';
import type { Services } from '../services.ts';

export function addVolumeRoutes(_app: Hono<RestEnv>, _services: Services): void {}

/** These come before the check of the API key, and authorise themselves. */
export function addVolumeContentRoutes(_app: Hono<RestEnv>, _services: Services): void {}
