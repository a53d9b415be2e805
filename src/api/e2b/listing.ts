import { z } from 'zod';
import { StockadeError } from '../../core/errors.ts';
import type { Filter, Position, Roster, Standing } from '../../sandboxes/roster.ts';
import type { Sandbox } from '../../sandboxes/sandbox.ts';

export const listQuery = z.object({
  metadata: z.string().optional(),
  state: z
    .string()
    .transform((text) => text.split(','))
    .pipe(z.array(z.enum(['running', 'paused'])))
    .optional(),
  template: z.string().optional(),
  startedAfter: z.iso.datetime({ offset: true, error: 'expected an RFC 3339 time' }).transform(Date.parse).optional(),
  order: z.enum(['asc', 'desc']).default('desc'),
  limit: z.coerce.number().int().min(1).max(100).default(100),
  nextToken: z
    .string()
    .regex(/^\d{15}\w{1,40}$/, { error: 'expected the X-Next-Token of the page before' })
    .optional(),
});

type ListQuery = z.infer<typeof listQuery>;

/** The SDKs encode each side, then encode the pairs as a query, and that again as one parameter. */
export function parseMetadataFilter(filter: string): [string, string][] {
  if (filter !== '' && !filter.split('&').every((pair) => pair.includes('='))) {
    throw new StockadeError('invalid_argument', 'The metadata filter must be pairs of key=value, joined by "&"');
  }
  const decode = (text: string): string => {
    try {
      return decodeURIComponent(text);
    } catch {
      // Clients that encode one time fewer leave a bare "%".
      return text;
    }
  };
  return [...new URLSearchParams(filter)].map(([key, value]) => [decode(key), decode(value)]);
}

const TIME_DIGITS = 15;
const STANDINGS: Record<'running' | 'paused', Standing[]> = {
  running: ['running', 'frozen'],
  paused: ['paused', 'paused-frozen'],
};

const tokenOf = ({ record }: Position): string => String(record.startedAtMs).padStart(TIME_DIGITS, '0') + record.id;
const placeOf = (token: string): Position => ({
  record: { startedAtMs: Number(token.slice(0, TIME_DIGITS)), id: token.slice(TIME_DIGITS) },
});

function filterOf({ metadata = '', state, template, startedAfter }: ListQuery): Filter {
  const standings = state?.flatMap((name) => STANDINGS[name]);
  return { standings, template, metadata: parseMetadataFilter(metadata), startedFromMs: startedAfter };
}

export function matching(roster: Roster, project: string, query: ListQuery): Sandbox[] {
  return [...roster.find(project, filterOf(query), query.order)];
}

/** `running` counts those of all pages. */
export function pageOf(roster: Roster, project: string, query: ListQuery): Page<Sandbox> & { running: number } {
  const { order, limit, nextToken, state = ['running'] } = query;
  const filter = filterOf(query);
  const running = state.includes('running') ? roster.count(project, { ...filter, standings: STANDINGS.running }) : 0;
  const page: Sandbox[] = [];
  for (const sandbox of roster.find(project, filter, order, nextToken ? placeOf(nextToken) : undefined)) {
    if (page.length === limit) return { page, running, nextToken: tokenOf(page.at(-1) as Sandbox) };
    page.push(sandbox);
  }
  return { page, running };
}

type Page<T> = { page: T[]; nextToken?: string };

/** Items come in the order of `positionOf`, falling unless `order` is asc. A token is the last position of a page. */
export function pageBy<T>(
  positionOf: (item: T) => string,
  sorted: T[],
  { nextToken, order, limit }: Pick<ListQuery, 'nextToken' | 'limit'> & Partial<Pick<ListQuery, 'order'>>,
): Page<T> {
  const rest = sorted.filter(
    (item) =>
      nextToken === undefined || (order === 'asc' ? positionOf(item) > nextToken : positionOf(item) < nextToken),
  );
  const page = rest.slice(0, limit);
  return { page, nextToken: rest.length > limit ? positionOf(page.at(-1) as T) : undefined };
}
