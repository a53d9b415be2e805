import type { UsageJson } from '../../src/api/admin/usage-routes.ts';
import type { BudgetJson } from '../../src/api/dashboard/overview-routes.ts';
import { isOperator } from '../../src/core/roles.ts';
import { Choices, Page, Section } from '../parts/page.tsx';
import { Meter } from '../parts/plot.tsx';
import { Await, Empty } from '../parts/status.tsx';
import { Table } from '../parts/table.tsx';
import { SLOW_MS, useAdmin } from '../state/load.ts';
import { hrefWith, usePlace } from '../state/place.ts';
import { useKey } from '../state/viewer.ts';
import { budgetText, capitalised, count, dollars, roughly } from '../text/format.ts';

const DAY_MS = 86_400_000;
const SPANS = [7, 30, 90];

const tokensOf = ({ inputTokens, outputTokens }: UsageJson): number => inputTokens + outputTokens;

const timeOf = (seconds: number): string =>
  seconds < 3600 ? roughly(seconds * 1000) : `${(seconds / 3600).toFixed(1)}h`;

/** In UTC, as the ledger has them. */
const lastDays = (length: number): string[] =>
  Array.from({ length }, (_, at) => new Date(Date.now() - (length - 1 - at) * DAY_MS).toISOString().slice(0, 10));

function Totals({ rows, days }: { rows: UsageJson[]; days: string[] }) {
  const sum = (of: (row: UsageJson) => number): number => rows.reduce((total, row) => total + of(row), 0);
  const totals = {
    'Model spend': dollars(sum(({ usd }) => usd)),
    'Model calls': count(sum(({ calls }) => calls)),
    Tokens: count(sum(tokensOf)),
    'Sandbox time': timeOf(sum(({ runningSeconds }) => runningSeconds)),
  };
  const most = Math.max(0, ...rows.map(({ usd }) => usd));
  return (
    <>
      <dl class="tiles totals">
        {Object.entries(totals).map(([name, value]) => (
          <div key={name} class="card padded">
            <dt>{name}</dt>
            <dd>{value}</dd>
          </div>
        ))}
      </dl>
      {most > 0 && (
        <figure class="card padded stack tight">
          <figcaption class="row spread muted small">
            <span>Spend by day, in UTC</span>
            <span>Peak {dollars(most)}</span>
          </figcaption>
          <div class="bars" aria-hidden="true">
            {days.map((day) => {
              const usd = rows.find((row) => row.day === day)?.usd ?? 0;
              return (
                <span key={day} title={`${day}: ${dollars(usd)}`}>
                  <span style={{ height: `${(usd / most) * 100}%` }} />
                </span>
              );
            })}
          </div>
          <div class="row spread muted small">
            <span>{days[0]}</span>
            <span>{days.at(-1)}</span>
          </div>
        </figure>
      )}
    </>
  );
}

type Group = 'model' | 'session' | 'day' | 'project';

function Breakdown({ by, since }: { by: Group; since: string | undefined }) {
  return (
    <Await of={useAdmin<UsageJson[]>('/usage', SLOW_MS, { by, since })}>
      {(rows) => (
        <Table
          label={`Use by ${by}`}
          rows={rows.filter((row) => row[by]).sort((a, b) => (by === 'day' ? b.id.localeCompare(a.id) : b.usd - a.usd))}
          columns={{
            [capitalised(by)]: (row: UsageJson) => <span class="mono">{row[by]}</span>,
            Calls: ({ calls }) => count(calls),
            Tokens: (row) => count(tokensOf(row)),
            'Sandbox time': by !== 'model' && (({ runningSeconds }) => timeOf(runningSeconds)),
            Spent: ({ usd }) => dollars(usd),
          }}
          figures={['Calls', 'Tokens', 'Sandbox time', 'Spent']}
          empty={
            <Empty title="Nothing in these days" command='models: { allow: ["local/*"], budget: { usd: 5 } }'>
              Calls of models are counted once a policy grants them:
            </Empty>
          }
        />
      )}
    </Await>
  );
}

function Budgets() {
  const { data = [] } = useAdmin<BudgetJson[]>('/budgets', SLOW_MS);
  if (data.length === 0) return null;
  const share = ({ spent, usd, tokens }: BudgetJson): number =>
    Math.max(spent.usd / (usd ?? Infinity), spent.tokens / (tokens ?? Infinity));
  return (
    <Section title="Budgets">
      <Table
        label="Budgets"
        rows={data}
        columns={{
          Project: ({ id }) => id,
          Budget: budgetText,
          Period: ({ period }) => period,
          Spent: (project) => (
            <span class="use">
              {dollars(project.spent.usd)}
              <Meter value={share(project)} most={1} />
            </span>
          ),
        }}
        empty={null}
      />
    </Section>
  );
}

export function Spend() {
  const key = useKey();
  const { query } = usePlace();
  const days = lastDays(SPANS.find((span) => String(span) === query.days) ?? 30);
  const groups: Group[] = ['model', 'session', 'day', ...(isOperator(key) ? ['project' as const] : [])];
  const by = groups.find((group) => group === query.by) ?? 'model';
  const spans = SPANS.map((span) => ({
    label: `${span} days`,
    href: hrefWith({ days: String(span) }),
    isCurrent: span === days.length,
  }));
  const tabs = groups.map((group) => ({
    label: `By ${group}`,
    href: hrefWith({ by: group }),
    isCurrent: group === by,
  }));
  return (
    <Page
      title="Spend"
      lead={isOperator(key) ? 'Of all projects.' : `Of the project ${key.project}.`}
      actions={<Choices label="Span" look="chips" of={spans} />}
    >
      <Await of={useAdmin<UsageJson[]>('/usage', SLOW_MS, { by: 'day', since: days[0] })}>
        {(rows) => <Totals rows={rows} days={days} />}
      </Await>
      <div class="stack tight">
        <Choices label="Grouping" look="tabs" of={tabs} />
        <Breakdown key={by} by={by} since={days[0]} />
      </div>
      {key.role === 'admin' && <Budgets />}
    </Page>
  );
}
