import type { DeploymentDetails, Deployment as DeploymentJson } from '../../src/core/deployment-api.ts';
import { admin, path } from '../api/call.ts';
import { Ask } from '../parts/dialog.tsx';
import { type Link, LinkOutcome, openLink } from '../parts/link-out.tsx';
import { Output } from '../parts/output.tsx';
import { Facts, Page, Tabs } from '../parts/page.tsx';
import { Await, Badge, Empty, Notice } from '../parts/status.tsx';
import { Table } from '../parts/table.tsx';
import { CommandLine, Ref, Tags, When } from '../parts/text.tsx';
import { Timeline } from '../parts/timeline.tsx';
import { useAction } from '../state/action.ts';
import { LIVE_MS, useAdmin } from '../state/load.ts';
import { go, href } from '../state/place.ts';

const ACCESS = { public: 'anyone', token: 'with its token or a link', none: 'nobody' };
const MAY_WAIT = 'If its policy asks for approval, this waits for that.';

export function Deployments() {
  return (
    <Page title="Deployments" lead="Apps that keep their address, and sleep when nobody calls.">
      <Await of={useAdmin<DeploymentJson[]>('/deployments', LIVE_MS)}>
        {(deployments) => (
          <Table
            label="Deployments"
            rows={deployments}
            columns={{
              Deployment: ({ name, url }) => (
                <>
                  <Ref to="deployments" id={name} />
                  <span class="under">{url}</span>
                </>
              ),
              State: ({ state }) => <Badge of={state} />,
              Version: ({ version }) => version.number,
              Policy: ({ version }) => version.policy,
              'Open to': ({ access }) => ACCESS[access],
              Deployed: ({ version }) => <When at={version.createdAt} />,
            }}
            empty={
              <Empty title="No deployments yet" command="stockade deploy . --name site --port 3000 -- npm start">
                Serve a directory, or what an agent has built in a sandbox:
              </Empty>
            }
          />
        )}
      </Await>
    </Page>
  );
}

function Versions({ of: { name, versions } }: { of: DeploymentDetails }) {
  const rollBack = (version: number) => admin('POST', path`/deployments/${name}/rollback`, { json: { version } });
  return (
    <Table
      label="Versions"
      rows={versions.map((version) => ({ ...version, id: version.number }))}
      columns={{
        Version: ({ number, current }) => (
          <>
            {number} {current && <Tags of={['current']} />}
          </>
        ),
        Command: ({ command }) => <CommandLine of={command} />,
        From: ({ source }) => source,
        Made: ({ createdAt }) => <When at={createdAt} />,
      }}
      actions={({ number, current }) =>
        !current && (
          <Ask label="Roll back" look="small" title={`Go back to version ${number}?`} onSubmit={() => rollBack(number)}>
            <p>The present version serves until that one is healthy. {MAY_WAIT}</p>
          </Ask>
        )
      }
      empty={null}
    />
  );
}

export function Deployment({ id, view = 'versions' }: { id: string; view?: string }) {
  const route = path`/deployments/${id}`;
  const loaded = useAdmin<DeploymentDetails>(route, LIVE_MS);
  const opening = useAction<Link>();
  const { data } = loaded;
  const open = () => opening.run(() => openLink(admin('POST', `${route}/links`, { json: {} })));
  const remove = () => admin('DELETE', route).then(() => go('deployments'));
  const actions = data && (
    <>
      {data.access !== 'none' && (
        <button type="button" class="primary" aria-busy={opening.isBusy} onClick={open}>
          Open
        </button>
      )}
      <Ask label="Restart" title={`Restart ${id}?`} onSubmit={() => admin('POST', `${route}/restart`)}>
        <p>It gets a new sandbox of the same version. What it has written outside its volumes is lost.</p>
      </Ask>
      <Ask label="Delete" look="danger" title={`Delete ${id}?`} onSubmit={remove}>
        <p>Its address, versions and log are deleted. Its volumes stay.</p>
      </Ask>
    </>
  );
  return (
    <Page title={id} within="Deployments" badge={data && <Badge of={data.state} />} lead={data?.url} actions={actions}>
      <LinkOutcome of={opening} />
      <Await of={loaded}>
        {(deployment) => {
          const { version, access, restarts, problem, sandbox } = deployment;
          return (
            <>
              <Facts
                of={{
                  Policy: <a href={href(['policies', version.policy])}>{version.policy}</a>,
                  Port: version.port,
                  'Open to': ACCESS[access],
                  Restarts: String(restarts),
                  Variables: version.envNames.length > 0 && <Tags of={version.envNames} />,
                  Volumes: version.volumes.length > 0 && <Tags of={version.volumes.map(({ name }) => name)} />,
                }}
              />
              {problem && <Notice>{problem}</Notice>}
              <div class="stack tight">
                <Tabs base={['deployments', id]} names={['Versions', 'Output', 'Timeline']} current={view} />
                {view === 'versions' && <Versions of={deployment} />}
                {view === 'output' && <Output route={`${route}/logs`} />}
                {view === 'timeline' &&
                  (sandbox ? <Timeline of={path`/sandboxes/${sandbox}`} /> : <Empty title="It has no sandbox now" />)}
              </div>
            </>
          );
        }}
      </Await>
    </Page>
  );
}
