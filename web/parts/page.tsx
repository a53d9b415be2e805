import type { ComponentChildren } from 'preact';
import { useEffect } from 'preact/hooks';
import { href } from '../state/place.ts';
import { visible } from '../text/visible.ts';

interface PageProps {
  title: string;
  /** The list that this is one of. */
  within?: string;
  lead?: ComponentChildren;
  badge?: ComponentChildren;
  actions?: ComponentChildren;
  children: ComponentChildren;
}

export function Page({ title, within, lead, badge, actions, children }: PageProps) {
  useEffect(() => {
    document.title = `${visible(title)} · Stockade`;
  }, [title]);
  return (
    <>
      <header class="page-head">
        <div>
          {within && (
            <a class="back" href={href([within.toLowerCase()])}>
              {within}
            </a>
          )}
          <div class="row">
            <h1 class={within && 'mono'}>{title}</h1>
            {badge}
          </div>
          {lead && <p class="muted">{lead}</p>}
        </div>
        <div class="row">{actions}</div>
      </header>
      {children}
    </>
  );
}

export function Section({ title, lead, actions, children }: Omit<PageProps, 'within' | 'badge'>) {
  return (
    <section class="stack tight">
      <div class="row spread">
        <div>
          <h2>{title}</h2>
          {lead && <p class="muted">{lead}</p>}
        </div>
        {actions}
      </div>
      {children}
    </section>
  );
}

/** Those with no value are left out. */
export function Facts({ of }: { of: Record<string, ComponentChildren> }) {
  return (
    <dl class="facts">
      {Object.entries(of).map(
        ([name, value]) =>
          value && (
            <div key={name}>
              <dt>{name}</dt>
              <dd>{value}</dd>
            </div>
          ),
      )}
    </dl>
  );
}

interface Choice {
  label: string;
  href: string;
  isCurrent: boolean;
}

export function Choices({ label, look, of }: { label: string; look: 'tabs' | 'chips'; of: Choice[] }) {
  return (
    <nav class={look} aria-label={label}>
      {of.map(({ label, href, isCurrent }) => (
        <a href={href} aria-current={isCurrent || undefined}>
          {label}
        </a>
      ))}
    </nav>
  );
}

export function Tabs({ base, names, current }: { base: string[]; names: string[]; current: string }) {
  const choices = names.map((label) => {
    const name = label.toLowerCase();
    return { label, href: href([...base, name]), isCurrent: name === current };
  });
  return <Choices label="Views" look="tabs" of={choices} />;
}
