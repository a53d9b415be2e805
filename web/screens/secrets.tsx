import type { SecretJson } from '../../src/api/admin/secret-routes.ts';
import { isOperator } from '../../src/core/roles.ts';
import { admin, path } from '../api/call.ts';
import { Ask } from '../parts/dialog.tsx';
import { durationIn, Field, type Values } from '../parts/form.tsx';
import { Page } from '../parts/page.tsx';
import { Remove } from '../parts/remove.tsx';
import { Await, Empty } from '../parts/status.tsx';
import { Table } from '../parts/table.tsx';
import { Tags, When } from '../parts/text.tsx';
import { SLOW_MS, useAdmin } from '../state/load.ts';
import { useKey } from '../state/viewer.ts';
import { wordsOf } from '../text/format.ts';

/** With `secret`, it sets the next version of that. */
function SetSecret({ secret }: { secret?: SecretJson }) {
  const save = ({ name = secret?.name ?? '', value, hosts = '', life }: Values) => {
    const json = { value, hosts: wordsOf(hosts), expiresInMs: durationIn(life) };
    return admin('PUT', path`/secrets/${name}`, { query: { project: secret?.project }, json });
  };
  return (
    <Ask
      label={secret ? 'Replace' : 'New secret'}
      look={secret ? 'small' : 'primary'}
      title={secret ? `Replace ${secret.name}` : 'New secret'}
      verb="Save"
      onSubmit={save}
    >
      {!secret && <Field label="Name" name="name" required />}
      <Field label="Value" name="value" hint="It is never shown again, here or in a sandbox." secret required />
      <Field
        label="May be sent to"
        name="hosts"
        initial={secret?.hosts.join(', ')}
        placeholder="api.example.com"
        required
      />
      <Field label="Expires after" name="life" placeholder="90d" hint="Optional." />
    </Ask>
  );
}

export function Secrets() {
  const key = useKey();
  return (
    <Page title="Secrets" lead="The gate adds them to requests, outside the sandbox." actions={<SetSecret />}>
      <Await of={useAdmin<SecretJson[]>('/secrets', SLOW_MS)}>
        {(secrets) => (
          <Table
            label="Secrets"
            rows={secrets}
            columns={{
              Secret: ({ name }) => <span class="mono">{name}</span>,
              Project: isOperator(key) && (({ project }) => project),
              'May be sent to': ({ hosts }) => (hosts.length > 0 ? <Tags of={hosts} /> : 'where its maker sends it'),
              Version: ({ version }) => version,
              Changed: ({ updatedAt }) => <When at={updatedAt} />,
              Expires: ({ expiresAt, renewal }) =>
                renewal ? 'renews itself' : expiresAt ? <When at={expiresAt} /> : 'never',
            }}
            actions={(secret) =>
              (key.role === 'admin' || secret.setBy === key.id) && (
                <>
                  <SetSecret secret={secret} />
                  <Remove name={secret.name} route={path`/secrets/${secret.id}?project=${secret.project}`}>
                    Requests that need it will be refused.
                  </Remove>
                </>
              )
            }
            empty={<Empty title="No secrets yet" command="stockade secrets set forge --host api.example.com" />}
          />
        )}
      </Await>
    </Page>
  );
}
