import type { TemplateJson } from '../../src/api/admin/build-routes.ts';
import type { Schemas } from '../../src/api/e2b/replies.ts';
import { admin, call, path } from '../api/call.ts';
import { Page, Section } from '../parts/page.tsx';
import { Remove } from '../parts/remove.tsx';
import { Await, Badge, Empty } from '../parts/status.tsx';
import { Table } from '../parts/table.tsx';
import { Block, Ref, Tags, When } from '../parts/text.tsx';
import { LIVE_MS, SLOW_MS, useLoad } from '../state/load.ts';
import { href } from '../state/place.ts';
import { count, roughly } from '../text/format.ts';
import { withoutColours } from '../text/visible.ts';
import { NewSandbox } from './sandboxes/actions.tsx';

type Build = Schemas['TemplateBuild'];

const LOG_PAGE = 1000;

const nameOf = ({ names, templateID }: Schemas['Template']): string => names[0] ?? templateID;

export function Templates() {
  // E2B's list has those whose only build is under way, or has failed. Ours has their tags.
  const lists = (signal: AbortSignal) =>
    Promise.all([
      call<Schemas['Template'][]>('GET', '/templates', { signal }),
      admin<TemplateJson[]>('GET', '/templates', { signal }),
    ]);
  return (
    <Page title="Templates" lead="What sandboxes start from.">
      <Await of={useLoad(lists, null, SLOW_MS)}>
        {([templates, built]) => {
          const versionsOf = (id: string) => built.find((each) => each.id === id)?.versions ?? [];
          return (
            <>
              <Table
                label="Templates"
                rows={templates.map((each) => ({ ...each, id: each.templateID }))}
                columns={{
                  Template: (row) => <Ref to="templates" id={nameOf(row)} />,
                  State: ({ buildStatus }) => <Badge of={buildStatus} />,
                  Tags: (row) => (
                    <Tags of={row.public ? ['built in'] : versionsOf(row.templateID).flatMap(({ tags }) => tags)} />
                  ),
                  Builds: (row) => !row.public && count(row.buildCount),
                  Changed: (row) => !row.public && <When at={row.updatedAt} />,
                }}
                actions={(row) => (
                  <>
                    {row.buildStatus === 'ready' && <NewSandbox template={nameOf(row)} />}
                    {!row.public && (
                      <Remove name={nameOf(row)} route={path`/templates/${row.templateID}`}>
                        All of its versions and build logs are deleted.
                      </Remove>
                    )}
                  </>
                )}
                empty={null}
              />
              {templates.every((row) => row.public) && (
                <Empty title="No templates of your own yet" command="stockade build -t my-template .">
                  Build one from a Dockerfile:
                </Empty>
              )}
            </>
          );
        }}
      </Await>
    </Page>
  );
}

function BuildLog({ template, build: { buildID, finishedAt } }: { template: string; build: Build }) {
  const read = async (signal: AbortSignal) => {
    const lines: string[] = [];
    for (;;) {
      const options = { query: { logsOffset: lines.length, limit: LOG_PAGE }, signal };
      const route = path`/templates/${template}/builds/${buildID}/status`;
      const { logEntries, reason } = await call<Schemas['TemplateBuildInfo']>('GET', route, options);
      lines.push(...logEntries.map(({ message }) => message));
      if (logEntries.length < LOG_PAGE) return { text: withoutColours(lines.join('\n')), failure: reason?.message };
    }
  };
  return (
    <Section title={`Log of ${buildID.slice(0, 8)}`}>
      <Await of={useLoad(read, buildID, finishedAt ? undefined : LIVE_MS)}>
        {({ text, failure }) => (
          <>
            {failure && <p class="notice bad">{failure}</p>}
            {text ? <Block label="Build log" text={text} follow /> : <Empty title="There is no log of this build" />}
          </>
        )}
      </Await>
    </Section>
  );
}

export function Template({ id, view }: { id: string; view?: string }) {
  const read = (signal: AbortSignal) => call<Schemas['TemplateWithBuilds']>('GET', path`/templates/${id}`, { signal });
  return (
    <Page title={id} within="Templates">
      <Await of={useLoad(read, id, LIVE_MS)}>
        {({ builds, templateID }) => {
          const chosen = builds.find(({ buildID }) => buildID === view) ?? builds[0];
          return (
            <>
              <Table
                label="Builds"
                rows={builds.map((each) => ({ ...each, id: each.buildID }))}
                columns={{
                  Build: (build) => (
                    <a
                      class="mono"
                      href={href(['templates', id, build.buildID])}
                      aria-current={build.id === chosen?.buildID || undefined}
                    >
                      {build.buildID.slice(0, 8)}
                    </a>
                  ),
                  State: ({ status }) => <Badge of={status} />,
                  Started: ({ createdAt }) => <When at={createdAt} />,
                  Took: ({ createdAt, finishedAt }) =>
                    finishedAt && roughly(Date.parse(finishedAt) - Date.parse(createdAt)),
                }}
                empty={<Empty title="It has no builds" />}
              />
              {chosen && <BuildLog key={chosen.buildID} template={templateID} build={chosen} />}
            </>
          );
        }}
      </Await>
    </Page>
  );
}
