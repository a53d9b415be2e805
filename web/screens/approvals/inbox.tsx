import { useEffect, useRef, useState } from 'preact/hooks';
import type { Approval, WholeApproval } from '../../../src/approvals/approval.ts';
import { admin, path } from '../../api/call.ts';
import { Act, Ask } from '../../parts/dialog.tsx';
import { Field } from '../../parts/form.tsx';
import { Facts, Page } from '../../parts/page.tsx';
import { Await, Empty, Notice } from '../../parts/status.tsx';
import { Ref, When } from '../../parts/text.tsx';
import { LIVE_MS, useAdmin } from '../../state/load.ts';
import { go, href, usePlace } from '../../state/place.ts';
import { useKey } from '../../state/viewer.ts';
import { capitalised } from '../../text/format.ts';
import { Sent } from './sent.tsx';

function Question({ id, onAnswered }: { id: string; onAnswered(outcome: string): void }) {
  const key = useKey();
  const card = useRef<HTMLDivElement>(null);
  // On a phone it lies below the list.
  useEffect(() => card.current?.focus(), []);
  const answer = async ({ digest, summary }: Approval, verb: 'approve' | 'deny', note?: string): Promise<void> => {
    await admin('POST', path`/approvals/${id}/${verb}`, { json: { digest, note } });
    onAnswered(`${verb === 'approve' ? 'Approved' : 'Denied'} ${summary}`);
    go('approvals');
  };
  return (
    <div ref={card} class="card padded stack" tabIndex={-1}>
      <Await of={useAdmin<WholeApproval>(path`/approvals/${id}`)}>
        {(approval) => {
          const { summary, sandbox, project, policy, rule, credential, expiresAt, digest } = approval;
          const mayVisit = key.role === 'admin' && key.project === project && !approval.deployment;
          return (
            <>
              <h2>{capitalised(summary)}</h2>
              <Facts
                of={{
                  From: mayVisit ? <Ref to="sandboxes" id={sandbox} /> : <span class="mono">{sandbox}</span>,
                  Project: project,
                  'Held by': `${rule} of ${policy}`,
                  Adds: credential ?? 'no credential',
                  Expires: <When at={expiresAt} />,
                }}
              />
              <Sent approval={approval}>
                <p class="muted small">
                  An answer holds only for the digest <span class="mono">{digest}</span>
                </p>
                <div class="row end">
                  <Ask
                    label="Deny"
                    look="danger"
                    title="Deny it?"
                    onSubmit={({ note }) => answer(approval, 'deny', note)}
                  >
                    <Field label="Note" name="note" hint="Optional. The program that asked is shown it." />
                  </Ask>
                  <Act label="Approve once" look="primary" onClick={() => answer(approval, 'approve')} />
                </div>
              </Sent>
            </>
          );
        }}
      </Await>
    </div>
  );
}

/** Nothing is ever opened by itself, so a click cannot land on a request that the user has not chosen. */
export function Approvals() {
  const chosen = usePlace().segments[1];
  const [outcome, setOutcome] = useState<string>();
  const loaded = useAdmin<Approval[]>('/approvals', LIVE_MS);
  const isGone = chosen !== undefined && loaded.data?.every(({ id }) => id !== chosen);
  return (
    <Page title="Approvals" lead="What a policy holds until a person answers.">
      {isGone && <Notice>That request has been answered, withdrawn, or has expired.</Notice>}
      {outcome && !chosen && <Notice>{outcome}</Notice>}
      <Await of={loaded}>
        {(waiting) =>
          waiting.length === 0 ? (
            <Empty title="Nothing is waiting" command="- { ask: api.example.com, methods: [POST] }">
              A rule like this in a policy sends requests here:
            </Empty>
          ) : (
            <div class="inbox">
              <nav class="card" aria-label="Waiting requests">
                {waiting.map(({ id, summary, sandbox, askedAt }) => (
                  <a key={id} href={href(['approvals', id])} aria-current={id === chosen || undefined}>
                    <strong>{capitalised(summary)}</strong>
                    <span class="under">
                      <span class="mono">{sandbox}</span> · <When at={askedAt} />
                    </span>
                  </a>
                ))}
              </nav>
              {chosen && !isGone ? (
                <Question key={chosen} id={chosen} onAnswered={setOutcome} />
              ) : (
                <Empty title="Choose a request">You will see exactly what would be sent.</Empty>
              )}
            </div>
          )
        }
      </Await>
    </Page>
  );
}
