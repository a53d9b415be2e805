import type { SandboxDetailJson } from '../../../src/api/dashboard/overview-routes.ts';
import { admin, path } from '../../api/call.ts';
import { Field, onValues, type Values } from '../../parts/form.tsx';
import { type Link, LinkOutcome, openLink } from '../../parts/link-out.tsx';
import { Section } from '../../parts/page.tsx';
import { Empty } from '../../parts/status.tsx';
import { useAction } from '../../state/action.ts';
import { Desktop } from './desktop.tsx';

function Port({ sandbox }: { sandbox: string }) {
  const opening = useAction<Link>();
  const open = ({ port }: Values) =>
    opening.run(() =>
      openLink(admin('POST', path`/sandboxes/${sandbox}/preview-links`, { json: { port: Number(port) } })),
    );
  return (
    <div class="card padded">
      <Section title="Web server" lead="Opens in a new tab, on an address of its own.">
        <form class="fields" onSubmit={onValues(open)}>
          <Field label="Port" name="port" initial="3000" inputMode="numeric" required />
          <button type="submit" aria-busy={opening.isBusy}>
            Open preview
          </button>
        </form>
        <LinkOutcome of={opening} />
      </Section>
    </div>
  );
}

export function Previews({ sandbox: { id, policy, previews } }: { sandbox: SandboxDetailJson }) {
  if (previews === 'none')
    return (
      <Empty title={`The policy ${policy} allows no previews`} command="previews: token">
        To allow them, give the policy this line, and run <code>stockade reload</code>.
      </Empty>
    );
  return (
    <div class="halves">
      <Port sandbox={id} />
      <Desktop sandbox={id} />
    </div>
  );
}
