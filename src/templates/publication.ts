import { isDeepStrictEqual } from 'node:util';
import type { Caller } from '../access/caller.ts';
import type { Catalogue } from '../catalogue/catalogue.ts';
import type { Environment, Found } from '../catalogue/template.ts';
import { StockadeError } from '../core/errors.ts';
import type { BuildRecord } from './build-history.ts';
import type { Dialect } from './job.ts';

export const templateGone = (): StockadeError =>
  new StockadeError('not_found', 'The template was deleted during its build');

/** A version that is there already is kept, and with it its warm pool. E2B's clients count on the build's own id. */
export async function publish(
  catalogue: Catalogue,
  caller: Caller,
  record: BuildRecord,
  environment: Environment,
  dialect: Dialect,
): Promise<Found> {
  const { id, project, tags } = record;
  const named = record.template === undefined ? undefined : catalogue.find(project, record.template);
  if (record.template !== undefined && !named) throw templateGone();
  const candidates = named ? [named] : catalogue.list(project).filter(({ name }) => name === undefined);
  for (const template of dialect === 'e2b' ? [] : candidates) {
    const version = template.versions.find(
      (each) =>
        !each.snapshot &&
        tags.every((tag) => each.tags.includes(tag)) &&
        isDeepStrictEqual(each.environment, environment),
    );
    if (version) return catalogue.ready({ template, version });
  }
  return catalogue.add(caller, named?.id, { id, environment }, tags);
}
