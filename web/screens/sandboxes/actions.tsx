import type { TemplateJson } from '../../../src/api/admin/build-routes.ts';
import type { SnapshotJson } from '../../../src/api/admin/snapshot-routes.ts';
import type { OverviewJson } from '../../../src/api/dashboard/overview-routes.ts';
import type { PolicyJson } from '../../../src/api/dashboard/policy-list-routes.ts';
import type { Schemas } from '../../../src/api/e2b/replies.ts';
import { formatDuration } from '../../../src/core/units.ts';
import { admin, call, path, remoteError } from '../../api/call.ts';
import { Act, Ask } from '../../parts/dialog.tsx';
import { durationIn, Field, type Values } from '../../parts/form.tsx';
import { Await } from '../../parts/status.tsx';
import { useLoad } from '../../state/load.ts';
import { go } from '../../state/place.ts';
import { useKey } from '../../state/viewer.ts';
import { wordsOf } from '../../text/format.ts';

type Sandbox = OverviewJson['sandboxes'][number];

const USUAL_LIFE_MS = 30 * 60_000;

const secondsIn = (text: string | undefined): number => Math.ceil((durationIn(text) ?? 0) / 1000);

function NewSandboxFields({ template }: { template: string | undefined }) {
  const choices = (signal: AbortSignal) =>
    Promise.all([
      admin<TemplateJson[]>('GET', '/templates', { signal }),
      admin<PolicyJson[]>('GET', '/policies', { signal }),
    ]);
  return (
    <Await of={useLoad(choices, null)}>
      {([templates, policies]) => {
        const usual = policies.find(({ isDefault }) => isDefault);
        const names = template ? [template] : templates.map(({ id, name = id }) => name);
        const life = formatDuration(Math.min(USUAL_LIFE_MS, usual?.limits.lifetimeMs ?? Infinity));
        const usable = policies.filter(({ mayUse }) => mayUse).map(({ id }) => id);
        return (
          <>
            <Field label="Template" name="template" options={names} initial="base" />
            <Field label="Policy" name="policy" options={usable} initial={usual?.id} />
            <Field label="Ends after" name="life" initial={life} required />
            <Field
              label="May also reach"
              name="allow"
              placeholder="api.example.com, preset:npm"
              hint="Optional, and only as far as the policy lets a caller add."
            />
          </>
        );
      }}
    </Await>
  );
}

async function create({ template, policy, life, allow }: Values): Promise<void> {
  const json = {
    templateID: template,
    timeout: secondsIn(life),
    metadata: { 'stockade.policy': policy },
    network: allow && { allowOut: wordsOf(allow) },
  };
  go('sandboxes', (await call<Schemas['Sandbox']>('POST', '/v2/sandboxes', { json })).sandboxID);
}

export function NewSandbox({ template }: { template?: string }) {
  return (
    <Ask
      label={template ? 'Start' : 'New sandbox'}
      look={template ? 'small' : 'primary'}
      title="New sandbox"
      verb="Create"
      onSubmit={create}
    >
      <NewSandboxFields template={template} />
    </Ask>
  );
}

export function PauseOrResume({ sandbox: { id, state, paused }, small }: { sandbox: Sandbox; small?: boolean }) {
  const { role } = useKey();
  if (state === 'frozen' && role !== 'admin') return null;
  const filesOnly = paused?.memoryKept === false;
  const [label, route, json] = {
    running: ['Pause', path`/sandboxes/${id}/pause`, {}] as const,
    paused: [filesOnly ? 'Resume from files' : 'Resume', path`/sandboxes/${id}/resume`, { filesOnly }] as const,
    frozen: ['Thaw', path`/sandboxes/${id}/thaw`, {}] as const,
  }[state];
  return <Act label={label} look={small ? 'small' : undefined} onClick={() => admin('POST', route, { json })} />;
}

export function Kill({ id, small }: { id: string; small?: boolean }) {
  return (
    <Ask
      label="Kill"
      look={small ? 'danger small' : 'danger'}
      title={`Kill ${id}?`}
      onSubmit={() => call('DELETE', path`/sandboxes/${id}`)}
    >
      <p>Its processes end and its files are deleted. Its timeline, volumes and snapshots stay.</p>
    </Ask>
  );
}

async function fork(id: string): Promise<void> {
  type Forked = { sandboxes: Sandbox[]; errors: Record<string, unknown>[] };
  const { sandboxes, errors } = await admin<Forked>('POST', path`/sandboxes/${id}/fork`, { json: {} });
  if (!sandboxes[0]) throw remoteError(errors[0] ?? {});
  go('sandboxes', sandboxes[0].id);
}

export function SandboxActions({ sandbox }: { sandbox: Sandbox }) {
  const { id, state, endAt } = sandbox;
  const extend = ({ life }: Values) =>
    call('POST', path`/sandboxes/${id}/timeout`, { json: { timeout: secondsIn(life) } });
  const snapshot = ({ name }: Values) =>
    admin<SnapshotJson>('POST', path`/sandboxes/${id}/snapshots`, { json: { name } });
  return (
    <>
      <PauseOrResume sandbox={sandbox} />
      <Act label="Fork" onClick={() => fork(id)} />
      <Ask
        label="Snapshot"
        title="Take a snapshot"
        onSubmit={snapshot}
        outcome={({ id, memoryKept }) => (
          <p>
            <code>{id}</code> has its files{memoryKept && ' and its memory'}. Start from it under Snapshots.
          </p>
        )}
      >
        <Field label="Name" name="name" hint="Optional. The sandbox runs on." />
      </Ask>
      {state === 'running' && endAt && (
        <Ask label="Extend" title="Change when it ends" verb="Save" onSubmit={extend}>
          <Field label="From now" name="life" initial="30m" hint="At most what its policy allows." required />
        </Ask>
      )}
      <Kill id={id} />
    </>
  );
}
