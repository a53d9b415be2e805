import { useState } from 'preact/hooks';
import type { TimelineEntry } from '../../src/api/dashboard/timeline-routes.ts';
import { TIMELINE_KINDS } from '../../src/core/timeline-kinds.ts';
import { href, hrefWith } from '../state/place.ts';
import { useKey } from '../state/viewer.ts';
import { clock, day, dollars, plural, roughly, withoutAdvice } from '../text/format.ts';
import { Icon, type IconName } from './icon.tsx';
import { Block, Ref, Snippet } from './text.tsx';

export type Event = Omit<TimelineEntry, 'level'> & { project?: string | null; actor?: string | null };

const ICONS: Record<string, IconName> = {
  ...{ command: 'command', cell: 'code', network: 'network', preview: 'network', model: 'model', tool: 'tool' },
  ...{ file: 'file', object: 'file', approval: 'approval', session: 'session', key: 'key', dashboard: 'key' },
  ...{ secret: 'secret', volume: 'volume', template: 'template', snapshot: 'snapshot', deployment: 'deployment' },
};

function toneOf({ type, message }: Event): string {
  if (TIMELINE_KINDS.denials.includes(type)) return 'bad';
  if (/^approval\.request$|\.(limit|freeze|fail)$/.test(type)) return 'warn';
  if (!type.endsWith('.end')) return '';
  return /exited with [1-9]|failed|: error$/.test(message) ? 'warn' : 'faint';
}

/** The guest's code is set apart from what the server says of it. */
function Message({ type, text }: { type: string; text: string }) {
  const [lead, code] = /^(command|cell)\.start$/.test(type) ? text.split(/(?<=:) (.*)/s) : [text];
  if (code === undefined) return <span class="message">{text}</span>;
  return (
    <span class="message">
      <span class="muted">{lead}</span> <code>{code}</code>
    </span>
  );
}

function Remedy({ policy, suggestion }: { policy: string; suggestion: string }) {
  return (
    <div class="remedy">
      <span class="muted">
        To allow it, add this rule to the policy <a href={href(['policies', policy])}>{policy}</a>, and run{' '}
        <code>stockade reload</code>
      </span>
      <Snippet text={suggestion} />
    </div>
  );
}

function EventRow({ event, showsSandbox }: { event: Event; showsSandbox: boolean }) {
  const [isOpen, setOpen] = useState(false);
  const { id, at, type, sandbox, project, actor, message, decision, spend, durationMs, details } = event;
  const { project: own } = useKey();
  const tone = toneOf(event);
  const suggestion = tone === 'bad' ? decision?.suggestion : undefined;
  const figures = [
    spend && plural(spend.tokens, 'token'),
    spend && dollars(spend.usd),
    durationMs && roughly(durationMs),
  ];
  return (
    <li class={`event ${tone}`}>
      <time dateTime={at}>{clock(at)}</time>
      <span class="mark">
        <Icon name={tone === 'bad' ? 'denial' : (ICONS[type.split('.')[0] ?? ''] ?? 'sandbox')} />
      </span>
      <div class="what">
        <div class="line">
          <Message type={type} text={suggestion ? withoutAdvice(message) : message} />
          <span class="aside">
            <span>{figures.filter(Boolean).join(' · ')}</span>
            {type === 'approval.request' && details && (
              <a href={href(['approvals', String(details.id)])}>See the request</a>
            )}
            {showsSandbox &&
              sandbox &&
              (project === own ? <Ref to="sandboxes" id={sandbox} /> : <span class="mono">{sandbox}</span>)}
            {details ? (
              <button type="button" class="type" aria-expanded={isOpen} onClick={() => setOpen(!isOpen)}>
                {type}
              </button>
            ) : (
              <span class="type">{type}</span>
            )}
          </span>
        </div>
        {decision && suggestion && <Remedy policy={decision.policy} suggestion={suggestion} />}
        {isOpen && <Block label={`Entry ${id}`} text={JSON.stringify({ id, at, project, actor, details }, null, 2)} />}
      </div>
    </li>
  );
}

export function Events({ events, showsSandbox = false }: { events: Event[]; showsSandbox?: boolean }) {
  const days = new Map<string, Event[]>();
  for (const event of events) days.set(day(event.at), [...(days.get(day(event.at)) ?? []), event]);
  return (
    <div class="card events">
      {[...days].map(([name, ofDay]) => (
        <div key={name}>
          {name !== day(Date.now()) && <p class="day">{name}</p>}
          <ol aria-label={name}>
            {ofDay.map((event) => (
              <EventRow key={event.id} event={event} showsSandbox={showsSandbox} />
            ))}
          </ol>
        </div>
      ))}
    </div>
  );
}

/** `next` is the id that the next page comes before. */
export function Older({ isFirst, next }: { isFirst: boolean; next: number | undefined }) {
  if (isFirst && next === undefined) return null;
  return (
    <div class="row end">
      {!isFirst && (
        <a class="button" href={hrefWith({ before: undefined })}>
          Newest
        </a>
      )}
      {next !== undefined && (
        <a class="button" href={hrefWith({ before: String(next) })} onClick={() => scrollTo(0, 0)}>
          Older
        </a>
      )}
    </div>
  );
}
