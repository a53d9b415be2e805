import type { Layer, Review } from '../../../src/review/shapes.ts';
import { admin } from '../../api/call.ts';
import { Section } from '../../parts/page.tsx';
import { Badge, Problem } from '../../parts/status.tsx';
import { useAction } from '../../state/action.ts';
import { plural } from '../../text/format.ts';

function verdictOf({ checks, findings }: Layer): string {
  const open = findings.filter(({ accepted }) => accepted === undefined);
  if (checks.some(({ status }) => status === 'failed') || open.some(({ severity }) => severity === 'fail'))
    return 'failed';
  return open.length > 0 ? 'note' : 'passed';
}

function LayerCard({ layer }: { layer: Layer }) {
  const { name, checks, findings } = layer;
  const answers = {
    'If it fails': layer.ifItFails,
    'What stops them next': layer.whatStopsThemNext,
    'How you would know': layer.howYouWouldKnow,
  };
  return (
    <details class="layer" open={verdictOf(layer) === 'failed'}>
      <summary>
        <strong>{name}</strong>
        <span class="muted">
          {plural(checks.length, 'check')}
          {findings.length > 0 && `, ${plural(findings.length, 'finding')}`}
        </span>
        <Badge of={verdictOf(layer)} />
      </summary>
      <dl class="answers">
        {Object.entries(answers).map(([question, answer]) => (
          <div key={question}>
            <dt>{question}</dt>
            <dd>{answer}</dd>
          </div>
        ))}
      </dl>
      <ul class="checks">
        {findings.map(({ id, severity, problem, fix, accepted }) => (
          <li key={id}>
            <Badge of={accepted === undefined ? severity : 'accepted'} />
            <div>
              {problem}
              <p class="muted">{accepted ?? fix}</p>
            </div>
          </li>
        ))}
        {checks.map(({ id, status, found }) => (
          <li key={id}>
            <Badge of={status} />
            <div>{found}</div>
          </li>
        ))}
      </ul>
    </details>
  );
}

export function LayerReview({ policy }: { policy: string }) {
  const { run, isBusy, result, error } = useAction<Review>();
  const button = (
    <button type="button" aria-busy={isBusy} onClick={() => run(() => admin('POST', '/reviews', { json: { policy } }))}>
      {isBusy ? 'Probing…' : 'Run the review'}
    </button>
  );
  return (
    <Section
      title="Layer review"
      lead="Probes a real sandbox under this policy, and judges each layer."
      actions={button}
    >
      <Problem error={error} />
      {result && (
        <>
          <p class={result.ok ? 'notice good' : 'notice bad'} role="status">
            {result.ok ? 'No check failed. The notes say what is left.' : 'Some layers need attention.'}
          </p>
          <div class="card">
            {result.layers.map((layer) => (
              <LayerCard key={layer.name} layer={layer} />
            ))}
          </div>
        </>
      )}
    </Section>
  );
}
