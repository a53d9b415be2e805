import type { Session as SessionJson } from '../../src/core/session-shapes.ts';
import { admin, path } from '../api/call.ts';
import { Act, Ask } from '../parts/dialog.tsx';
import { Output, TerminalOutput } from '../parts/output.tsx';
import { Facts, Page, Tabs } from '../parts/page.tsx';
import { Await, Badge, Empty, Notice } from '../parts/status.tsx';
import { Table } from '../parts/table.tsx';
import { CommandLine, Ref, When } from '../parts/text.tsx';
import { Timeline } from '../parts/timeline.tsx';
import { LIVE_MS, useAdmin } from '../state/load.ts';
import { go, href } from '../state/place.ts';
import { budgetText, count, dollars } from '../text/format.ts';

export function Sessions() {
  return (
    <Page title="Sessions" lead="Whole agents, which outlive their sandboxes.">
      <Await of={useAdmin<SessionJson[]>('/sessions', LIVE_MS)}>
        {(sessions) => (
          <Table
            label="Sessions"
            rows={sessions}
            columns={{
              Session: ({ id, command }) => (
                <>
                  <Ref to="sessions" id={id} />
                  <span class="under">
                    <CommandLine of={command} />
                  </span>
                </>
              ),
              State: ({ state, ending }) => <Badge of={ending?.reason ?? state} />,
              Policy: ({ policy }) => policy,
              Calls: ({ spent }) => count(spent.calls),
              Spent: ({ spent }) => dollars(spent.usd),
              Started: ({ createdAt }) => <When at={createdAt} />,
            }}
            figures={['Calls', 'Spent']}
            empty={
              <Empty title="No sessions yet" command="stockade agent run -- python3 agent.py">
                Run an agent wholly inside a sandbox:
              </Empty>
            }
          />
        )}
      </Await>
    </Page>
  );
}

function Actions({ session: { id, state } }: { session: SessionJson }) {
  const remove = () => admin('DELETE', path`/sessions/${id}`).then(() => go('sessions'));
  if (state !== 'ended')
    return (
      <Ask label="Stop" look="danger" title={`Stop ${id}?`} onSubmit={() => admin('POST', path`/sessions/${id}/stop`)}>
        <p>Its agent ends. Its files, output and history stay, and it can be resumed.</p>
      </Ask>
    );
  return (
    <>
      <Act label="Resume" onClick={() => admin('POST', path`/sessions/${id}/resume`, { json: {} })} />
      <Ask label="Delete" look="danger" title={`Delete ${id}?`} onSubmit={remove}>
        <p>Its files, output and objects are deleted and, with an admin key, its history.</p>
      </Ask>
    </>
  );
}

export function Session({ id, view = 'timeline' }: { id: string; view?: string }) {
  const loaded = useAdmin<SessionJson>(path`/sessions/${id}`, LIVE_MS);
  const { data } = loaded;
  const Log = data?.tty ? TerminalOutput : Output;
  return (
    <Page
      title={id}
      within="Sessions"
      badge={data && <Badge of={data.state} />}
      lead={data && <CommandLine of={data.command} />}
      actions={data && <Actions session={data} />}
    >
      <Await of={loaded}>
        {({ sandbox, template, policy, spent, budget, restarts, maxRestarts, createdAt, ending }) => (
          <>
            <Facts
              of={{
                Sandbox: sandbox && <Ref to="sandboxes" id={sandbox} />,
                Template: template,
                Policy: <a href={href(['policies', policy])}>{policy}</a>,
                Spent: dollars(spent.usd),
                Tokens: count(spent.tokens),
                Budget: budgetText(budget),
                Restarts: `${restarts} of ${maxRestarts}`,
                Started: <When at={createdAt} />,
              }}
            />
            {ending && <Notice>{ending.message}</Notice>}
            <div class="stack tight">
              <Tabs base={['sessions', id]} names={['Timeline', 'Output']} current={view} />
              {view === 'output' ? (
                <Log route={path`/sessions/${id}/output`} />
              ) : (
                <Timeline of={path`/sessions/${id}`} />
              )}
            </div>
          </>
        )}
      </Await>
    </Page>
  );
}
