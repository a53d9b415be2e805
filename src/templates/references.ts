import { z } from 'zod';
import { type Caller, requireRole } from '../access/caller.ts';
import type { Catalogue } from '../catalogue/catalogue.ts';
import { checkTags, MAX_TAGS, parseReference } from '../catalogue/names.ts';
import { DEFAULT_TAG, type Template } from '../catalogue/template.ts';

export const reference = z.string().min(1).max(400);
export const tagList = z.array(z.string().max(128)).max(MAX_TAGS - 1);

/** The name and tags that a build is to give its version. */
export function targetOf(
  project: string,
  reference: string | undefined,
  more: string[] = [],
): { name?: string; tags: string[] } {
  const tag = reference === undefined ? undefined : parseReference(project, reference).tag;
  const tags = checkTags([tag ?? [], more].flat());
  return { name: reference, tags: tags.length > 0 ? tags : [DEFAULT_TAG] };
}

/** Whatever the reference's tag. Another project's template looks just like one that does not exist. */
export function templateOf(catalogue: Catalogue, caller: Caller, reference: string): Template {
  requireRole(caller, 'runner', 'admin');
  return catalogue.find(caller.project, reference) ?? catalogue.resolve(caller.project, reference).template;
}

export const isSnapshot = ({ versions }: Template): boolean =>
  versions.length > 0 && versions.every(({ snapshot }) => snapshot);
