import { useEffect } from 'preact/hooks';
import type { StockadeError } from '../../src/core/errors.ts';
import { signIn } from '../api/sign-in.ts';
import { Field, onValues } from '../parts/form.tsx';
import { Problem } from '../parts/status.tsx';
import { Snippet } from '../parts/text.tsx';
import { useAction } from '../state/action.ts';

export function SignIn({ why }: { why: StockadeError | undefined }) {
  const { run, isBusy, error } = useAction();
  useEffect(() => {
    document.title = 'Sign in · Stockade';
  }, []);
  return (
    <main class="door">
      <img src="web-icon.svg" alt="" width="44" height="44" />
      <h1>Sign in to Stockade</h1>
      <Problem error={error ?? why} />
      <div class="card padded stack">
        <div class="stack tight">
          <p>Get a one-time link from your terminal:</p>
          <Snippet text="stockade dashboard" />
        </div>
        <form class="stack tight" onSubmit={onValues(({ key = '' }) => run(() => signIn(key)))}>
          <Field
            label="Or use an API key"
            name="key"
            placeholder="e2b_…"
            hint="The browser keeps a sign-in of twelve hours, and never the key."
            secret
            required
          />
          <button type="submit" class="primary" aria-busy={isBusy}>
            Sign in
          </button>
        </form>
      </div>
    </main>
  );
}
