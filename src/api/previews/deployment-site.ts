import { clip } from '../../audit/event.ts';
import { deploymentLabel } from '../../core/deployment-names.ts';
import { StockadeError } from '../../core/errors.ts';
import { hangUpSignal } from '../../core/request-body.ts';
import { abort } from '../../core/splice.ts';
import type { HostedDeployment } from '../../deployments/hosted-deployment.ts';
import type { Services } from '../services.ts';
import { enforcePreview, type Guarded } from './permission.ts';
import { openCookie, sealCookie } from './sealed-cookies.ts';
import type { Destination, Site } from './site.ts';

/** As it is now. Its links and cookies are tied to its token, and end with that. */
export function deploymentSite(services: Services, deployment: HostedDeployment): Site {
  const { address, passes } = services;
  const { id, name, project, token } = deployment.record;
  const { port } = deployment.current;
  const guarded: Guarded = { record: deployment, onTerms: (observer) => deployment.onChange(observer) };
  const context = `deployment cookie ${id} ${token}`;
  return {
    ...{ id, guarded, port, token },
    asker: { project },
    title: `the deployment ${name}`,
    linkHint: `For a browser, make a link with "stockade deployments open ${name}".`,
    hostFor: (request) => address.deploymentHost(request, deploymentLabel(name, project)),
    wrongToken: (linkHint = '') =>
      new StockadeError('denied', "E2B-Traffic-Access-Token is missing, or is not this deployment's", {
        hint: `"stockade deployments token ${name}" prints it. ${linkHint}`.trim(),
      }),
    event: (type, actor, message, details) => ({
      type,
      project,
      actor,
      message,
      details: { deployment: name, ...details },
    }),
    issue: (kind, issuer, path) =>
      kind === 'link' ? passes.issue(kind, deployment, token, issuer, path) : sealCookie(services, context, issuer),
    present: (kind, secret) =>
      kind === 'link' ? passes.present(kind, deployment, token, secret) : openCookie(services, context, secret),
    async reach(response, withToken) {
      const checkToken = (): void => {
        if (withToken && deployment.record.token !== token) abort(response.req.socket);
      };
      response.once('close', deployment.onChange(checkToken));
      checkToken();
      const signal = hangUpSignal(response);
      const lease = await deployment.lease(signal);
      if (signal.aborted) lease.release();
      else response.once('close', lease.release);
      // Another version may have come in meanwhile, on a port that is never public.
      if (lease.port !== port) enforcePreview(guarded, lease.port, withToken);
      return lease;
    },
  };
}

export function toDeployment(services: Services, label: string): Destination {
  const find = (): Site => {
    const deployment = services.deployments.atLabel(label.toLowerCase());
    if (deployment) return deploymentSite(services, deployment);
    throw new StockadeError('not_found', 'There is no deployment at this address', {
      hint: '"stockade deployments ls" shows the addresses, which begin with <name>--<project>.',
    });
  };
  return { find, named: { deployment: clip(label, 64) } };
}
