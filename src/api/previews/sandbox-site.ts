import { clip } from '../../audit/event.ts';
import { StockadeError } from '../../core/errors.ts';
import { SERVICE_PORTS } from '../../core/service-ports.ts';
import type { Sandbox } from '../../sandboxes/sandbox.ts';
import { eventOf } from '../../sandboxes/sandbox-events.ts';
import type { Target } from '../address.ts';
import { runningSandbox } from '../envd/authenticate.ts';
import type { Services } from '../services.ts';
import type { Destination, Site } from './site.ts';

export function sandboxSite({ address, passes }: Services, sandbox: Sandbox, port: number): Site {
  const { id, project, trafficToken } = sandbox.record;
  const linkCommand = port === SERVICE_PORTS.liveView ? `desktop ${id}` : `preview ${id} ${port}`;
  return {
    id,
    guarded: sandbox,
    port,
    token: trafficToken,
    asker: { project, sandbox: id },
    title: `port ${port}`,
    linkHint: `For a browser, make a link with "stockade ${linkCommand}".`,
    hostFor: (request) => address.previewHost(request, { id, port }),
    wrongToken: (hint) =>
      new StockadeError('denied', "E2B-Traffic-Access-Token is missing, or is not this sandbox's", { hint }),
    event: (type, actor, message, details) => eventOf(sandbox.record, type, actor, message, { port, ...details }),
    issue: (kind, issuer, path) => passes.issue(kind, sandbox, port, issuer, path),
    present: (kind, secret) => passes.present(kind, sandbox, port, secret),
    reach: () => ({ sandbox, port }),
  };
}

export function toSandbox(services: Services, { id, port }: Target): Destination {
  return {
    find: () => sandboxSite(services, runningSandbox(services, id), port),
    named: { sandboxId: clip(id, 64), port },
  };
}
