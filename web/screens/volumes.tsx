import type { VolumeJson } from '../../src/api/admin/volume-routes.ts';
import { admin, path } from '../api/call.ts';
import { Ask } from '../parts/dialog.tsx';
import { Field, sizeIn, type Values } from '../parts/form.tsx';
import { Page } from '../parts/page.tsx';
import { Meter } from '../parts/plot.tsx';
import { Remove } from '../parts/remove.tsx';
import { Await, Empty } from '../parts/status.tsx';
import { Table } from '../parts/table.tsx';
import { Ref, When } from '../parts/text.tsx';
import { SLOW_MS, useAdmin } from '../state/load.ts';
import { bytes, plural } from '../text/format.ts';

const create = ({ name, size }: Values) => admin('POST', '/volumes', { json: { name, sizeBytes: sizeIn(size) } });

function Users({ sandboxes: [first, ...rest] }: VolumeJson) {
  if (!first) return <span class="muted">nothing</span>;
  return (
    <>
      <Ref to="sandboxes" id={first} /> {rest.length > 0 && `and ${plural(rest.length, 'other')}`}
    </>
  );
}

export function Volumes() {
  const add = (
    <Ask label="New volume" look="primary" title="New volume" verb="Create" onSubmit={create}>
      <Field label="Name" name="name" required />
      <Field label="Size" name="size" placeholder="10GiB" hint="Optional. It takes only the room that it uses." />
    </Ask>
  );
  return (
    <Page title="Volumes" lead="Files that outlive sandboxes, and are shared between them." actions={add}>
      <Await of={useAdmin<VolumeJson[]>('/volumes', SLOW_MS)}>
        {(volumes) => (
          <Table
            label="Volumes"
            rows={volumes}
            columns={{
              Volume: ({ name }) => <span class="mono">{name}</span>,
              Used: ({ usedBytes, sizeBytes, writable }) =>
                usedBytes === null || sizeBytes === null ? (
                  `a ${writable ? 'writable' : 'read-only'} directory of the host`
                ) : (
                  <span class="use">
                    {bytes(usedBytes)} of {bytes(sizeBytes)}
                    <Meter value={usedBytes} most={sizeBytes} />
                  </span>
                ),
              'Mounted by': Users,
              Made: ({ createdAt }) => createdAt && <When at={createdAt} />,
            }}
            actions={({ id, name, kind }) =>
              kind === 'volume' && (
                <Remove name={name} route={path`/volumes/${id}`}>
                  All of its files are deleted.
                </Remove>
              )
            }
            empty={<Empty title="No volumes yet" command="stockade volumes create data" />}
          />
        )}
      </Await>
    </Page>
  );
}
