import { OrderedSet } from '../core/ordered-set.ts';
import type { Sandbox, SandboxRecord } from './sandbox.ts';

export const STANDINGS = ['running', 'frozen', 'paused', 'paused-frozen'] as const;
export type Standing = (typeof STANDINGS)[number];

export interface Filter {
  standings?: readonly Standing[];
  metadata?: [string, string][];
  /** Its id or its name. */
  template?: string;
  startedFromMs?: number;
}

/** A place in a list. It holds when sandboxes come and go. */
export interface Position {
  record: { startedAtMs: number; id: string };
}

type List = OrderedSet<Sandbox, Position>;

export function standingOf({ paused, frozen }: SandboxRecord): Standing {
  if (frozen === undefined) return paused ? 'paused' : 'running';
  return paused ? 'paused-frozen' : 'frozen';
}

/** Workbenches and deployments' sandboxes are not. */
export const isListed = ({ purpose, deployment }: SandboxRecord): boolean => !purpose && !deployment;

function byStart({ record: a }: Position, { record: b }: Position): number {
  return a.startedAtMs - b.startedAtMs || (a.id < b.id ? -1 : Number(a.id > b.id));
}

const ALL = '';
const facetsOf = (templates: (string | undefined)[], pairs: [string, string][]): string[] => [
  ...new Set([...templates.filter((name) => name !== undefined), ...pairs].map((facet) => JSON.stringify(facet))),
];

function passes({ record }: Sandbox, { metadata = [], template = record.template }: Filter): boolean {
  const isOfTemplate = template === record.template || template === record.alias;
  return isOfTemplate && metadata.every(([key, value]) => record.metadata[key] === value);
}

/** What lists show, in the order of its start: a list for each project, standing, and template or pair of metadata. */
export class Roster {
  readonly #lists = new Map<string, List>();

  add(sandbox: Sandbox): void {
    for (const key of this.#keysOf(sandbox.record)) {
      const list = this.#lists.get(key) ?? new OrderedSet<Sandbox, Position>(byStart);
      if (list.size === 0) this.#lists.set(key, list);
      list.add(sandbox);
    }
  }

  delete(sandbox: Sandbox): void {
    for (const key of this.#keysOf(sandbox.record)) {
      const list = this.#lists.get(key);
      list?.delete(sandbox);
      if (list?.size === 0) this.#lists.delete(key);
    }
  }

  /** It costs by how many are taken, and not by how many there are. Take them before anything is awaited. */
  *find(project: string, filter: Filter, order: 'asc' | 'desc', after?: Position): Generator<Sandbox> {
    const floor = floorOf(filter);
    const sign = order === 'asc' ? 1 : -1;
    const walks = this.#narrowest(project, filter).map((list) => {
      const rest = order === 'asc' ? list.above(after && byStart(after, floor) > 0 ? after : floor) : list.below(after);
      return { rest, next: rest.next().value as Sandbox | undefined };
    });
    for (;;) {
      let first: (typeof walks)[number] | undefined;
      for (const walk of walks)
        if (walk.next && (!first?.next || sign * byStart(walk.next, first.next) < 0)) first = walk;
      if (!first?.next || byStart(first.next, floor) < 0) return;
      if (passes(first.next, filter)) yield first.next;
      first.next = first.rest.next().value;
    }
  }

  /** Only a filter with several pairs, or a pair and a template, has to look at each sandbox of the rarest of those. */
  count(project: string, filter: Filter): number {
    const floor = floorOf(filter);
    const isExact = facetsOf([filter.template], filter.metadata ?? []).length <= 1;
    let count = 0;
    for (const list of this.#narrowest(project, filter)) {
      if (isExact) count += list.countAbove(floor);
      else for (const sandbox of list.above(floor)) count += Number(passes(sandbox, filter));
    }
    return count;
  }

  #narrowest(project: string, { standings = STANDINGS, template, metadata = [] }: Filter): List[] {
    const sizeOf = (lists: List[]): number => lists.reduce((sum, { size }) => sum + size, 0);
    const listsOf = (facet: string): List[] =>
      [...new Set(standings)].flatMap((standing) => this.#lists.get(`${project} ${standing} ${facet}`) ?? []);
    const choices = facetsOf([template], metadata).map(listsOf);
    return choices.sort((a, b) => sizeOf(a) - sizeOf(b))[0] ?? listsOf(ALL);
  }

  #keysOf(record: SandboxRecord): string[] {
    if (!isListed(record)) return [];
    const facets = [ALL, ...facetsOf([record.template, record.alias], Object.entries(record.metadata))];
    return facets.map((facet) => `${record.project} ${standingOf(record)} ${facet}`);
  }
}

function floorOf({ startedFromMs = 0 }: Filter): Position {
  return { record: { startedAtMs: startedFromMs, id: '' } };
}
