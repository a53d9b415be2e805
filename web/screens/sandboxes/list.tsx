import type { OverviewJson } from '../../../src/api/dashboard/overview-routes.ts';
import { Choices, Page } from '../../parts/page.tsx';
import { Meter, Sparkline } from '../../parts/plot.tsx';
import { Await, Badge, Empty } from '../../parts/status.tsx';
import { PAGE_ROWS, Pager, Table } from '../../parts/table.tsx';
import { Ref, Tags, When } from '../../parts/text.tsx';
import { LIVE_MS, useAdmin } from '../../state/load.ts';
import { hrefWith, narrow, usePlace } from '../../state/place.ts';
import { bytes, count, pairsOf } from '../../text/format.ts';
import { Kill, NewSandbox, PauseOrResume } from './actions.tsx';

type Row = OverviewJson['sandboxes'][number];

const latest = ({ state, samples }: Row) => (state === 'paused' ? undefined : samples.at(-1));

function use(what: 'memoryBytes' | 'diskBytes') {
  return (row: Row) => {
    const value = latest(row)?.[what];
    return (
      value !== undefined && (
        <span class="use">
          {bytes(value)}
          <Meter value={value} most={row.limits[what]} />
        </span>
      )
    );
  };
}

const COLUMNS = {
  Sandbox: ({ id, template, metadata }: Row) => (
    <>
      <Ref to="sandboxes" id={id} />
      <span class="under">
        {template} <Tags of={pairsOf(metadata).slice(0, 2)} />
      </span>
    </>
  ),
  State: ({ state }: Row) => <Badge of={state} />,
  Policy: ({ policy, tier }: Row) => (
    <>
      {policy}
      <span class="under">{tier}</span>
    </>
  ),
  CPU: (row: Row) =>
    latest(row) && (
      <span class="use">
        {count(latest(row)?.cpuPercent ?? 0)}%
        <Sparkline values={row.samples.map(({ cpuPercent }) => cpuPercent)} most={100} />
      </span>
    ),
  Memory: use('memoryBytes'),
  Disk: use('diskBytes'),
  Started: ({ startedAt }: Row) => <When at={startedAt} />,
};

export function Sandboxes() {
  const { text, state, offset } = usePlace().query;
  const loaded = useAdmin<OverviewJson>('/sandbox-overview', LIVE_MS, { text, state, offset, limit: PAGE_ROWS });
  const counts = Object.entries(loaded.data?.counts ?? {});
  const total = counts.reduce((sum, [, each]) => sum + each, 0);
  const states = [[undefined, total] as const, ...counts].map(([name, each]) => ({
    label: `${name ?? 'all'} ${count(each)}`,
    href: hrefWith({ state: name, offset: undefined }),
    isCurrent: name === state,
  }));
  const empty =
    total > 0 ? (
      <Empty title="No sandbox matches" />
    ) : (
      <Empty title="No sandboxes yet" command="stockade run -it -- bash">
        Start one here, through an E2B SDK, or from a terminal:
      </Empty>
    );
  return (
    <Page title="Sandboxes" actions={<NewSandbox />}>
      <Await of={loaded}>
        {({ sandboxes, matching }) => (
          <div class="stack tight">
            <div class="row spread" hidden={total === 0}>
              <Choices label="States" look="chips" of={states} />
              <input
                type="search"
                aria-label="Filter sandboxes"
                placeholder="Id, template, policy or metadata"
                defaultValue={text}
                onInput={(event) => narrow({ text: event.currentTarget.value, offset: undefined })}
              />
            </div>
            <Table
              label="Sandboxes"
              rows={sandboxes}
              columns={COLUMNS}
              actions={(row) => (
                <>
                  <PauseOrResume sandbox={row} small />
                  <Kill id={row.id} small />
                </>
              )}
              empty={empty}
            />
            <Pager offset={Number(offset ?? 0)} total={matching} onMove={(to) => narrow({ offset: String(to) })} />
          </div>
        )}
      </Await>
    </Page>
  );
}
