import { z } from 'zod';
import { StockadeError } from '../../core/errors.ts';
import type { Sandbox } from '../../sandboxes/sandbox.ts';
import { stateOf } from './replies.ts';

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

/** Sorts by start, and tells apart two that started together. It holds as a page token when sandboxes come and go. */
function position({ record }: Sandbox): string {
  return String(record.startedAtMs).padStart(15, '0') + record.id;
}

export function matching(sandboxes: Sandbox[], query: ListQuery): Sandbox[] {
  const pairs = parseMetadataFilter(query.metadata ?? '');
  const sign = query.order === 'asc' ? 1 : -1;
  return sandboxes
    .filter(({ record }) => pairs.every(([key, value]) => record.metadata[key] === value))
    .filter(
      ({ record }) =>
        [record.template, record.alias].includes(query.template ?? record.template) &&
        record.startedAtMs >= (query.startedAfter ?? 0),
    )
    .filter((sandbox) => query.state?.includes(stateOf(sandbox)) ?? true)
    .sort((a, b) => (position(a) < position(b) ? -sign : sign));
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

export const pageOf = (sorted: Sandbox[], query: ListQuery): Page<Sandbox> => pageBy(position, sorted, query);
