import { Section } from '../../parts/page.tsx';
import { Await, Empty } from '../../parts/status.tsx';
import { Snippet } from '../../parts/text.tsx';
import { useAdmin } from '../../state/load.ts';
import { TryRequest } from '../policies/try-request.tsx';

export function Network({ sandbox }: { sandbox: string }) {
  const draft = useAdmin<{ yaml: string; empty: boolean }>('/policy/suggestion', undefined, { sandbox });
  return (
    <div class="stack">
      <Section
        title="Rules for what it has tried"
        lead="A draft for stockade.yaml. The guest chose these hosts, so read each."
      >
        <Await of={draft}>
          {({ yaml, empty }) =>
            empty ? <Empty title="It has not tried to reach anything" /> : <Snippet text={yaml} />
          }
        </Await>
      </Section>
      <TryRequest under={{ sandbox }} />
    </div>
  );
}
