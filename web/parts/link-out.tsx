import type { Action } from '../state/action.ts';
import { Problem } from './status.tsx';

export interface Link {
  url: string;
}

/** What a guest serves is opened on its own origin, in a tab that has no hold on this one. */
export async function openLink(pending: Promise<Link>): Promise<Link> {
  const link = await pending;
  open(link.url, '_blank', 'noopener,noreferrer');
  return link;
}

export function LinkOutcome({ of: { result, error } }: { of: Action<Link> }) {
  if (!result) return <Problem error={error} />;
  return (
    <p class="muted small" role="status">
      If no tab has opened, use{' '}
      <a href={result.url} target="_blank" rel="noopener noreferrer">
        this link
      </a>
      . It works once, within five minutes.
    </p>
  );
}
