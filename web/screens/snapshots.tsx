import type { SnapshotJson } from '../../src/api/admin/snapshot-routes.ts';
import { path } from '../api/call.ts';
import { Page } from '../parts/page.tsx';
import { Remove } from '../parts/remove.tsx';
import { Await, Empty } from '../parts/status.tsx';
import { Table } from '../parts/table.tsx';
import { Ref, When } from '../parts/text.tsx';
import { SLOW_MS, useAdmin } from '../state/load.ts';
import { NewSandbox } from './sandboxes/actions.tsx';

export function Snapshots() {
  return (
    <Page title="Snapshots" lead="Sandboxes as they were, to start others from.">
      <Await of={useAdmin<SnapshotJson[]>('/snapshots', SLOW_MS)}>
        {(snapshots) => (
          <Table
            label="Snapshots"
            rows={snapshots}
            columns={{
              Snapshot: ({ id }) => <span class="mono">{id}</span>,
              Keeps: ({ memoryKept, cold }) =>
                `${memoryKept ? 'memory and files' : 'files'}${cold ? ', in cold storage' : ''}`,
              From: ({ sandbox }) => sandbox && <Ref to="sandboxes" id={sandbox} />,
              Policy: ({ policy }) => policy,
              Taken: ({ createdAt }) => <When at={createdAt} />,
              Used: ({ usedAt }) => <When at={usedAt} />,
            }}
            actions={({ id }) => (
              <>
                <NewSandbox template={id} />
                <Remove name={id} route={path`/snapshots/${id}`}>
                  Every copy of it is deleted, in cold storage too.
                </Remove>
              </>
            )}
            empty={
              <Empty title="No snapshots yet" command="stockade snapshots create SANDBOX">
                Take one on a sandbox's page, or from a terminal:
              </Empty>
            }
          />
        )}
      </Await>
    </Page>
  );
}
