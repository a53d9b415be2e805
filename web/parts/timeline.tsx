import type { TimelineEntry } from '../../src/api/dashboard/timeline-routes.ts';
import { TIMELINE_KINDS } from '../../src/core/timeline-kinds.ts';
import { LIVE_MS, useAdmin } from '../state/load.ts';
import { hrefWith, usePlace } from '../state/place.ts';
import { Events, Older } from './events.tsx';
import { Choices } from './page.tsx';
import { Await, Empty } from './status.tsx';

const PAGE = 100;

/** The connection that follows says more. They are shown under "network". */
const isAllowedLookup = ({ type, message }: TimelineEntry): boolean =>
  type === 'network.allow' && message.startsWith('Allowed a lookup');

/** `of` is the route of a sandbox or a session. */
export function Timeline({ of, command }: { of: string; command?: string }) {
  const { kind, before } = usePlace().query;
  const loaded = useAdmin<TimelineEntry[]>(`${of}/timeline`, before ? undefined : LIVE_MS, {
    kind,
    before,
    limit: PAGE,
  });
  const kinds = [undefined, ...Object.keys(TIMELINE_KINDS)].map((each) => ({
    label: each ?? 'all',
    href: hrefWith({ kind: each, before: undefined }),
    isCurrent: each === kind,
  }));
  return (
    <div class="stack tight">
      <Choices label="Kinds of events" look="chips" of={kinds} />
      <Await of={loaded}>
        {(events) => (
          <>
            {events.length > 0 ? (
              <Events events={kind ? events : events.filter((event) => !isAllowedLookup(event))} />
            ) : (
              <Empty title={before ? 'Nothing older' : 'Nothing of this kind yet'} command={command} />
            )}
            <Older isFirst={!before} next={events.length === PAGE ? events.at(-1)?.id : undefined} />
          </>
        )}
      </Await>
    </div>
  );
}
