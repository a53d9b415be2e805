import type { ComponentChildren } from 'preact';
import type { StockadeError } from '../../src/core/errors.ts';
import type { Loaded } from '../state/load.ts';
import { Snippet } from './text.tsx';

const TONES = {
  good: ['running', 'ready', 'allow', 'passed', 'active', 'complete', 'serving'],
  warn: ['ask', 'frozen', 'restarting', 'starting', 'building', 'waiting', 'note'],
  bad: ['deny', 'error', 'failed', 'fail', 'died'],
};

export function Badge({ of }: { of: string }) {
  const tone = Object.entries(TONES).find(([, states]) => states.includes(of))?.[0] ?? '';
  return <span class={`badge ${tone}`}>{of}</span>;
}

/** The server's message is a cause, and after it a hint. */
export function Problem({ error }: { error: StockadeError | undefined }) {
  if (!error) return null;
  const [cause, hint] = error.message.split(/\. (?=[A-Z])(.*)/s);
  return (
    <div class="notice bad" role="alert">
      <strong>{cause}</strong>
      {hint && <p>{hint}</p>}
    </div>
  );
}

export function Notice({ children }: { children: ComponentChildren }) {
  return (
    <p class="notice" role="status">
      {children}
    </p>
  );
}

export function Empty({ title, command, children }: { title: string; command?: string; children?: ComponentChildren }) {
  return (
    <div class="empty">
      <strong>{title}</strong>
      {children && <p class="muted">{children}</p>}
      {command && <Snippet text={command} />}
    </div>
  );
}

export function Await<T>({ of, children }: { of: Loaded<T>; children(data: T): ComponentChildren }) {
  const { data, error } = of;
  return (
    <>
      <Problem error={error} />
      {data !== undefined && children(data)}
      {data === undefined && !error && <p class="loading">Loading…</p>}
    </>
  );
}
