import type { KeyJson } from '../../src/api/admin/access-routes.ts';
import { isOperator, ROLES } from '../../src/core/roles.ts';
import { admin, path } from '../api/call.ts';
import { Ask } from '../parts/dialog.tsx';
import { durationIn, Field, type Values } from '../parts/form.tsx';
import { Page } from '../parts/page.tsx';
import { Remove } from '../parts/remove.tsx';
import { Await, Badge } from '../parts/status.tsx';
import { Table } from '../parts/table.tsx';
import { Snippet, Tags, When } from '../parts/text.tsx';
import { SLOW_MS, useAdmin } from '../state/load.ts';
import { useKey } from '../state/viewer.ts';
import { wordsOf } from '../text/format.ts';

function stateOf({ revokedAt, expiresAt }: KeyJson): string {
  if (revokedAt) return 'revoked';
  return expiresAt && Date.parse(expiresAt) <= Date.now() ? 'expired' : 'active';
}

function create({ name, role, project, policies, life, maker }: Values): Promise<KeyJson & { key: string }> {
  const json = { name, role, project, policies: policies && wordsOf(policies), expiresInMs: durationIn(life) };
  return admin('POST', '/keys', { json, headers: maker ? { 'X-API-Key': encodeURI(maker.trim()) } : {} });
}

function Made({ key, expiresAt }: KeyJson & { key: string }) {
  return (
    <>
      <p>
        Copy it now: it is never shown again.{' '}
        {expiresAt ? (
          <>
            It expires <When at={expiresAt} />.
          </>
        ) : (
          'It does not expire.'
        )}
      </p>
      <Snippet text={key} />
    </>
  );
}

export function Keys() {
  const own = useKey();
  const add = (
    <Ask label="New key" look="primary" title="New key" verb="Create" onSubmit={create} outcome={Made}>
      <Field label="Name" name="name" required />
      <Field label="Role" name="role" options={[...ROLES]} />
      {isOperator(own) && <Field label="Project" name="project" initial={own.project} />}
      <Field
        label="Policies"
        name="policies"
        placeholder="default, strict"
        hint="Optional. The first is its default."
      />
      <Field label="Expires after" name="life" placeholder="90d" />
      <Field
        label="Your own admin key"
        name="maker"
        hint="No key outlives its maker. Without this, the new one ends when your sign-in would."
        secret
      />
    </Ask>
  );
  return (
    <Page title="Keys" lead="Who may call this server, and as what." actions={add}>
      <Await of={useAdmin<KeyJson[]>('/keys', SLOW_MS)}>
        {(keys) => (
          <Table
            label="Keys"
            rows={keys.toReversed()}
            columns={{
              Key: ({ id, name }) => (
                <>
                  {name || 'unnamed'} {id === own.id && <Tags of={['yours']} />}
                  <span class="under mono">{id}</span>
                </>
              ),
              State: (key) => <Badge of={stateOf(key)} />,
              Role: ({ role }) => role,
              Project: isOperator(own) && (({ project }) => project),
              Policies: ({ policies }) => (policies.includes('*') ? 'all' : <Tags of={policies} />),
              Expires: ({ expiresAt }) => (expiresAt ? <When at={expiresAt} /> : 'never'),
            }}
            actions={(key) =>
              stateOf(key) === 'active' && (
                <Remove verb="Revoke" name={key.name || key.id} route={path`/keys/${key.id}`}>
                  It stops working at once, and so do its sign-ins{key.id === own.id && ', this one too'}.
                </Remove>
              )
            }
            empty={null}
          />
        )}
      </Await>
    </Page>
  );
}
