import type { Decision } from '../../../src/policy/policy.ts';
import { admin } from '../../api/call.ts';
import { Field, onValues, type Values } from '../../parts/form.tsx';
import { Section } from '../../parts/page.tsx';
import { Badge, Problem } from '../../parts/status.tsx';
import { Snippet } from '../../parts/text.tsx';
import { useAction } from '../../state/action.ts';
import { withoutAdvice } from '../../text/format.ts';

const METHODS = ['GET', 'POST', 'PUT', 'PATCH', 'DELETE'];

export function TryRequest({ under }: { under: { policy: string } | { sandbox: string } }) {
  const { run, isBusy, result, error } = useAction<Decision>();
  const ask = ({ method, target = '' }: Values): Promise<Decision> => {
    const json = { ...under, target: target.trim(), method: target.includes('://') ? method : undefined };
    return admin('POST', '/policy/explain', { json });
  };
  return (
    <Section title="Try a request" lead="It is only decided. Nothing is sent.">
      <form class="fields" onSubmit={onValues((values) => run(() => ask(values)))}>
        <Field label="Method" name="method" options={METHODS} />
        <Field label="URL, or host and port" name="target" placeholder="https://api.example.com/repos" required />
        <button type="submit" aria-busy={isBusy}>
          Decide
        </button>
      </form>
      <Problem error={error} />
      {result && (
        <div class="card padded stack tight" role="status">
          <p>
            <Badge of={result.verdict} /> {result.suggestion ? withoutAdvice(result.reason) : result.reason}
          </p>
          {result.suggestion && <Snippet text={result.suggestion} />}
        </div>
      )}
    </Section>
  );
}
