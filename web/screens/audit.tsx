import { useState } from 'preact/hooks';
import type { AuditSearchJson } from '../../src/api/admin/audit-routes.ts';
import type { Verification } from '../../src/audit/chain.ts';
import { EVENT_TYPES } from '../../src/audit/event.ts';
import { StockadeError } from '../../src/core/errors.ts';
import { isOperator } from '../../src/core/roles.ts';
import { admin } from '../api/call.ts';
import { Ask } from '../parts/dialog.tsx';
import { type Event, Events, Older } from '../parts/events.tsx';
import { durationIn, Field, onValues, type Values } from '../parts/form.tsx';
import { Page } from '../parts/page.tsx';
import { Empty, Problem } from '../parts/status.tsx';
import { useLoad } from '../state/load.ts';
import { href, type Query, usePlace } from '../state/place.ts';
import { useKey } from '../state/viewer.ts';
import { count } from '../text/format.ts';

const PAGE = 100;
const TYPES = ['', ...new Set(EVENT_TYPES.flatMap((type) => [type.split('.')[0] as string, type]).sort())];

/** The server answers in steps, so what it has found is shown while it searches on. */
function Results({ query: { text, type, sandbox, actor, project, within, before } }: { query: Query }) {
  const [entries, setEntries] = useState<AuditSearchJson['entries']>([]);
  const search = async (signal: AbortSignal) => {
    const withinMs = durationIn(within);
    const since = withinMs && new Date(Math.max(0, Date.now() - withinMs)).toISOString();
    const filter = { text, type, sandbox: sandbox?.trim(), actor: actor?.trim(), project: project?.trim(), since };
    let found: AuditSearchJson = { entries: [] };
    do {
      const query = { ...filter, after: found.next ?? before, limit: PAGE - found.entries.length };
      const step = await admin<AuditSearchJson>('GET', '/audit/search', { query, signal });
      found = { entries: [...found.entries, ...step.entries], next: step.next };
      setEntries(found.entries);
    } while (found.next !== undefined && found.entries.length < PAGE);
    return found;
  };
  const { data, error } = useLoad(search, null);
  const events = entries.map((entry) => ({ ...entry, decision: entry.details.decision as Event['decision'] }));
  return (
    <>
      <Problem error={error} />
      {events.length > 0 && <Events events={events} showsSandbox />}
      {!data && !error && <p class="loading">Searching…</p>}
      {data?.entries.length === 0 && <Empty title="No entry matches" />}
      {data && <Older isFirst={!before} next={data.next} />}
    </>
  );
}

async function verify(): Promise<Verification> {
  const outcome = await admin<Verification>('POST', '/audit/verify', { json: {} });
  if (outcome.ok) return outcome;
  throw new StockadeError('conflict', `The log is broken: ${outcome.problem}`);
}

export function Audit() {
  const { query } = usePlace();
  const [round, setRound] = useState(0);
  const seesAll = isOperator(useKey());
  const search = (values: Values): void => {
    if (location.hash === href(['audit'], values)) setRound(round + 1);
    else location.assign(href(['audit'], values));
  };
  const check = (
    <Ask
      label="Verify"
      title="Verify the log"
      onSubmit={verify}
      outcome={({ entries }) => <p class="notice good">All {count(entries)} entries hold.</p>}
    >
      <p>This follows the whole hash chain, and finds any entry that was changed or removed.</p>
    </Ask>
  );
  const { before: _, ...filter } = query;
  return (
    <Page title="Audit" lead="Every action and every decision, newest first." actions={seesAll && check}>
      <form key={JSON.stringify(filter)} class="fields" onSubmit={onValues(search)}>
        <Field label="Text" name="text" initial={query.text} placeholder="A host, a command, a path" />
        <Field label="Type" name="type" initial={query.type} options={TYPES} />
        <Field label="Sandbox" name="sandbox" initial={query.sandbox} />
        <Field label="Key" name="actor" initial={query.actor} />
        {seesAll && <Field label="Project" name="project" initial={query.project} />}
        <Field label="In the last" name="within" initial={query.within} placeholder="2h" />
        <button type="submit" class="primary">
          Search
        </button>
      </form>
      <Results key={JSON.stringify([query, round])} query={query} />
    </Page>
  );
}
