import type { ComponentChildren } from 'preact';
import { useId, useLayoutEffect, useRef, useState } from 'preact/hooks';
import { useAction } from '../state/action.ts';
import { onValues, type Values } from './form.tsx';
import { Problem } from './status.tsx';

type Look = 'primary' | 'danger' | 'small' | 'danger small';

function Dialog({ title, onClose, children }: { title: string; onClose(): void; children: ComponentChildren }) {
  const dialog = useRef<HTMLDialogElement>(null);
  const id = useId();
  useLayoutEffect(() => dialog.current?.showModal(), []);
  return (
    <dialog ref={dialog} aria-labelledby={id} onClose={onClose}>
      <div class="stack">
        <h2 id={id}>{title}</h2>
        {children}
      </div>
    </dialog>
  );
}

/** The browser then gives the focus back to what had it. */
const close = (inside: EventTarget | null): void => (inside as Element).closest('dialog')?.close();

function CloseButton({ label }: { label: string }) {
  return (
    <button type="button" onClick={({ target }) => close(target)}>
      {label}
    </button>
  );
}

interface AskProps<T> {
  label: string;
  title: string;
  /** Default: `label`. */
  verb?: string;
  look?: Look;
  onSubmit(values: Values): Promise<T>;
  /** Shown in place of the form once it has worked. With none, the dialog closes. */
  outcome?(reply: T): ComponentChildren;
  children: ComponentChildren;
}

function AskingForm<T>({ label, verb = label, look, onSubmit, outcome, children }: AskProps<T>) {
  const { run, isBusy, error, result } = useAction<T>();
  const form = useRef<HTMLFormElement>(null);
  const submit = async (values: Values): Promise<T> => {
    const reply = await onSubmit(values);
    if (!outcome && form.current) close(form.current);
    return reply;
  };
  if (outcome && result)
    return (
      <>
        {outcome(result)}
        <div class="row end">
          <CloseButton label="Done" />
        </div>
      </>
    );
  return (
    <form ref={form} class="stack" onSubmit={onValues((values) => run(() => submit(values)))}>
      {children}
      <Problem error={error} />
      <div class="row end">
        <CloseButton label="Cancel" />
        <button type="submit" class={look?.includes('danger') ? 'primary danger' : 'primary'} aria-busy={isBusy}>
          {verb}
        </button>
      </div>
    </form>
  );
}

/** A button that asks first, in a dialog. */
export function Ask<T>(props: AskProps<T>) {
  const [isOpen, setOpen] = useState(false);
  return (
    <>
      <button type="button" class={props.look} aria-haspopup="dialog" onClick={() => setOpen(true)}>
        {props.label}
      </button>
      {isOpen && (
        <Dialog title={props.title} onClose={() => setOpen(false)}>
          <AskingForm {...props} />
        </Dialog>
      )}
    </>
  );
}

/** A button that acts at once. */
export function Act({ label, look, onClick }: { label: string; look?: Look; onClick(): Promise<unknown> }) {
  const { run, isBusy, error } = useAction();
  const [seen, setSeen] = useState(error);
  return (
    <>
      <button type="button" class={look} aria-busy={isBusy} onClick={() => run(onClick)}>
        {label}
      </button>
      {error && error !== seen && (
        <Dialog title="That did not work" onClose={() => setSeen(error)}>
          <Problem error={error} />
          <div class="row end">
            <CloseButton label="Close" />
          </div>
        </Dialog>
      )}
    </>
  );
}
