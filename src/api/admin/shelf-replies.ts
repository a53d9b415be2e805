import { z } from 'zod';
import type { Caller } from '../../access/caller.ts';
import type { Owner, Shelf, Shelves } from '../../broker/shelves.ts';
import { StockadeError } from '../../core/errors.ts';
import { name } from '../../policy/schema.ts';
import { projectFor } from '../../retention/usage.ts';
import { isoTime } from '../rest-context.ts';
import type { Services } from '../services.ts';
import { time } from './route.ts';

export interface Asking {
  services: Services;
  caller: Caller;
  id: string;
  query: { project?: string };
}

export const inProject = z.strictObject({ project: name.optional() });

export const shelfSchema = z.object({
  id: z.string(),
  project: z.string(),
  policy: z.string(),
  count: z.int(),
  bytes: z.int(),
  usedAt: time,
});

export type ShelfJson = z.infer<typeof shelfSchema>;

export function shelfJson({ session: id, project, policy, count, bytes, used_at }: Shelf): ShelfJson {
  return { id, project, policy, count, bytes, usedAt: isoTime(used_at) };
}

export function shelvesFor({ services, caller, query }: Asking, shelves: Shelves): ShelfJson[] {
  const own = shelves.all(projectFor(services.projects, caller, query.project, undefined));
  return own.sort((a, b) => b.used_at - a.used_at).map(shelfJson);
}

/** The session that the path names, in the caller's project unless an operator names another. */
export function ownerFor({ services, caller, id, query }: Asking): Owner {
  const project = projectFor(services.projects, caller, query.project, caller.project) as string;
  if (/^[a-z0-9]{1,64}$/.test(id)) return { project, session: id };
  throw new StockadeError('not_found', "That is not a session's id");
}
