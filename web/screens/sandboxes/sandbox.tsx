import { useRef } from 'preact/hooks';
import type { SandboxDetailJson } from '../../../src/api/dashboard/overview-routes.ts';
import { path } from '../../api/call.ts';
import { Facts, Page, Tabs } from '../../parts/page.tsx';
import { Plot } from '../../parts/plot.tsx';
import { Await, Badge, Empty, Notice } from '../../parts/status.tsx';
import { Ref, Tags, When } from '../../parts/text.tsx';
import { Timeline } from '../../parts/timeline.tsx';
import { LIVE_MS, useAdmin } from '../../state/load.ts';
import { href } from '../../state/place.ts';
import { bytes, count, pairsOf, plural } from '../../text/format.ts';
import { SandboxActions } from './actions.tsx';
import { Files } from './files.tsx';
import { Network } from './network.tsx';
import { Previews } from './previews.tsx';
import { Shell } from './shell.tsx';

const VIEWS = ['Timeline', 'Terminal', 'Files', 'Previews', 'Network'];
const INSIDE = ['terminal', 'files', 'previews'];

function Summary({ sandbox }: { sandbox: SandboxDetailJson }) {
  const { template, policy, tier, session, startedAt, endAt, paused, volumes, limits, samples } = sandbox;
  const metadata = pairsOf(sandbox.metadata);
  const of = (what: 'cpuPercent' | 'memoryBytes' | 'diskBytes') =>
    samples.map((sample): [number, number] => [sample.atMs, sample[what]]);
  const size = (what: 'memoryBytes' | 'diskBytes') => ({
    points: of(what),
    limit: limits[what],
    limitText: bytes(limits[what]),
    format: bytes,
  });
  const cores = Number.isInteger(limits.cpus) ? plural(limits.cpus, 'core') : `${limits.cpus} cores`;
  return (
    <>
      <Facts
        of={{
          Template: template,
          Policy: <a href={href(['policies', policy])}>{policy}</a>,
          Tier: tier,
          Session: session && session !== sandbox.id && <Ref to="sessions" id={session} />,
          Started: <When at={startedAt} />,
          Ends: !paused && endAt && <When at={endAt} />,
          Paused: paused && <When at={paused.at} />,
          Volumes: volumes.length > 0 && <Tags of={volumes.map(({ name, path }) => `${name}:${path}`)} />,
          Metadata: metadata.length > 0 && <Tags of={metadata} />,
        }}
      />
      {sandbox.frozenBecause && <Notice>It was frozen because {sandbox.frozenBecause}.</Notice>}
      {paused?.lostBecause && <Notice>Its processes were lost, and its files kept: {paused.lostBecause}</Notice>}
      {samples.length > 0 && (
        <div class="tiles plots">
          <Plot
            label="CPU"
            points={of('cpuPercent')}
            limit={100}
            limitText={cores}
            format={(use) => `${count(use)}%`}
          />
          <Plot label="Memory" {...size('memoryBytes')} />
          <Plot label="Disk" {...size('diskBytes')} />
        </div>
      )}
    </>
  );
}

function Views({ sandbox, view }: { sandbox: SandboxDetailJson; view: string }) {
  const { id, state, paused } = sandbox;
  // A shell lives on behind the other tabs, and through a pause.
  const hasShell = useRef(false);
  const isReachable = state === 'running' || (state === 'paused' && paused?.cause === 'idle');
  hasShell.current ||= view === 'terminal' && isReachable;
  const shown = !isReachable && INSIDE.includes(view) ? 'unreachable' : view;
  return (
    <div class="stack tight">
      <Tabs base={['sandboxes', id]} names={VIEWS} current={view} />
      {shown === 'unreachable' && (
        <Empty
          title={`This sandbox is ${state}`}
          command={`stockade ${state === 'paused' ? 'resume' : 'thaw'} ${id}`}
        />
      )}
      {shown === 'timeline' && <Timeline of={path`/sandboxes/${id}`} command={`stockade exec ${id} -- ls`} />}
      {hasShell.current && <Shell sandbox={id} hidden={shown !== 'terminal'} />}
      {shown === 'files' && <Files sandbox={id} start={sandbox.workdir ?? '~'} />}
      {shown === 'previews' && <Previews sandbox={sandbox} />}
      {shown === 'network' && <Network sandbox={id} />}
    </div>
  );
}

/** One that has a timeline has ended. Any other was never this project's. */
function Gone({ id }: { id: string }) {
  const loaded = useAdmin(path`/sandboxes/${id}/timeline`, undefined, { limit: 1 });
  return (
    <Page title={id} within="Sandboxes" badge={loaded.data !== undefined && <Badge of="ended" />}>
      <Await of={loaded}>{() => <Timeline of={path`/sandboxes/${id}`} />}</Await>
    </Page>
  );
}

export function Sandbox({ id, view = 'timeline' }: { id: string; view?: string }) {
  const isGone = useRef(false);
  const loaded = useAdmin<SandboxDetailJson>(path`/sandboxes/${id}`, isGone.current ? undefined : LIVE_MS);
  isGone.current ||= loaded.error?.code === 'not_found';
  if (isGone.current) return <Gone id={id} />;
  const { data } = loaded;
  return (
    <Page
      title={id}
      within="Sandboxes"
      badge={data && <Badge of={data.state} />}
      actions={data && <SandboxActions sandbox={data} />}
    >
      <Await of={loaded}>
        {(sandbox) => (
          <>
            <Summary sandbox={sandbox} />
            <Views sandbox={sandbox} view={view} />
          </>
        )}
      </Await>
    </Page>
  );
}
