import { useLayoutEffect, useRef, useState } from 'preact/hooks';
import { href } from '../state/place.ts';
import { clock, commandLine, day, roughly } from '../text/format.ts';
import { visible } from '../text/visible.ts';

/** Text to be pasted elsewhere. What is copied is what is shown. */
export function Snippet({ text }: { text: string }) {
  const [label, setLabel] = useState('Copy');
  const copy = async (): Promise<void> => {
    try {
      await navigator.clipboard.writeText(visible(text));
      setLabel('Copied');
    } catch {
      setLabel('Not allowed');
    }
    setTimeout(() => setLabel('Copy'), 1500);
  };
  return (
    <div class="snippet">
      <pre>{text}</pre>
      <button type="button" class="quiet small" aria-live="polite" onClick={copy}>
        {label}
      </button>
    </div>
  );
}

/** Long text. With `follow`, it stays at its end unless the user has scrolled up. */
export function Block({
  label,
  text,
  follow,
  exact,
}: {
  label: string;
  text: string;
  follow?: boolean;
  exact?: boolean;
}) {
  const box = useRef<HTMLElement>(null);
  const { scrollTop = 0, clientHeight = 0, scrollHeight = 0 } = box.current ?? {};
  const wasAtEnd = scrollTop + clientHeight >= scrollHeight - 8;
  useLayoutEffect(() => {
    if (follow && wasAtEnd) box.current?.scrollTo(0, box.current.scrollHeight);
  }, [text]);
  return (
    // biome-ignore lint/a11y/noNoninteractiveTabindex: what scrolls must be within a keyboard's reach
    <section ref={box} class={exact ? 'block exact' : 'block'} tabIndex={0} aria-label={label}>
      <pre>{text}</pre>
    </section>
  );
}

export function When({ at }: { at: string }) {
  const aheadMs = Date.parse(at) - Date.now();
  const span = roughly(Math.max(Math.abs(aheadMs), 1000));
  return (
    <time dateTime={at} title={`${day(at)}, ${clock(at)}`}>
      {aheadMs > 1000 ? `in ${span}` : `${span} ago`}
    </time>
  );
}

export function Ref({ to, id }: { to: string; id: string }) {
  return (
    <a class="mono" href={href([to, id])}>
      {id}
    </a>
  );
}

export function CommandLine({ of }: { of: string[] }) {
  const line = commandLine(of).slice(0, 1000);
  return (
    <span class="mono clipped" title={line}>
      {line}
    </span>
  );
}

export function Tags({ of }: { of: string[] }) {
  return (
    <span class="tags">
      {of.map((tag) => (
        <span key={tag} title={tag}>
          {tag}
        </span>
      ))}
    </span>
  );
}
