import { z } from 'zod';
import { isLoopback } from '../../config/serve-section.ts';
import { StockadeError } from '../../core/errors.ts';
import { wholeNumber } from '../../policy/schema.ts';
import { eventOf } from '../../sandboxes/sandbox-events.ts';
import { ENVD_PORT } from '../envd/envd.ts';
import { LINK_PATH } from '../previews/browser.ts';
import { enforcePreview, whileAllowed } from '../previews/permission.ts';
import { isoTime, wholeParameter } from '../rest-context.ts';
import { switchProtocols, upgradeOf } from '../upgrades.ts';
import { type Route, route, time } from './route.ts';

const FORWARD_PROTOCOL = 'tcp';
const EVENTS_IN_FULL = 100;
const portNumber = wholeNumber(1, 65_535);

export const PREVIEW_ROUTES: Route[] = [
  route({
    method: 'post',
    path: '/sandboxes/{id}/preview-links',
    summary: 'Make a link that lets one browser into one port. It works once',
    body: z.strictObject({
      port: portNumber.refine((port) => port !== ENVD_PORT, { error: `${ENVD_PORT} is the SDK's own port` }),
    }),
    status: 201,
    reply: z.object({ url: z.string(), expiresAt: time }),
    async handle({ services: { address, audit, passes, sandboxes }, caller, id, body: { port }, c }) {
      const sandbox = sandboxes.get(caller, id);
      const decision = enforcePreview(sandbox, port, true);
      if (!address.hasPreviewDomain)
        throw new StockadeError('unsupported', 'This server has no preview domain', {
          hint: 'Start it with --preview-domain.',
        });
      const url = new URL(address.urlFor(c.env.incoming));
      url.host = address.previewHost(c.env.incoming, { id, port });
      // Elsewhere, browsers do not say which page a request comes from.
      if (url.protocol !== 'https:' && !isLoopback(url.hostname)) {
        throw new StockadeError('unsupported', "Over plain HTTP, other pages could use a preview's cookie", {
          hint: 'Serve previews by HTTPS, or under a name that ends in ".localhost".',
        });
      }
      const event = eventOf(sandbox.record, 'preview.link', caller.id, `Made a link to port ${port}`, {
        port,
        decision,
      });
      await audit.recordRepeatable(event, '', EVENTS_IN_FULL);
      const { secret, expiresAtMs } = passes.issue('link', sandbox, port, caller);
      return { url: `${url.origin}${LINK_PATH}?link=${secret}`, expiresAt: isoTime(expiresAtMs) };
    },
  }),
  route({
    method: 'get',
    path: '/sandboxes/{id}/forward',
    summary: `With "Upgrade: ${FORWARD_PROTOCOL}", become a TCP connection to a port. Without, only check that it is allowed`,
    query: z.strictObject({ port: wholeParameter.pipe(portNumber) }),
    async handle({ services: { address, audit, guests, sandboxes }, caller, id, query: { port }, c }) {
      const { incoming, outgoing } = c.env;
      const sandbox = sandboxes.get(caller, id);
      const decision = enforcePreview(sandbox, port, true);
      if (upgradeOf(incoming) !== FORWARD_PROTOCOL) return;
      whileAllowed(outgoing, sandbox, port, true, { issuer: caller, expiresAtMs: Infinity });
      const details = { port, from: address.clientOf(incoming), decision };
      const event = eventOf(sandbox.record, 'preview.forward', caller.id, `Forwarding to port ${port}`, details);
      await audit.recordRepeatable(event, '', EVENTS_IN_FULL);
      // The splice ends it, after the client's last bytes have gone in. A hang-up's signal would cut those off.
      const guest = await guests.dial({ sandbox, actor: caller.id, signal: new AbortController().signal }, port);
      switchProtocols(incoming, outgoing, ['Upgrade', FORWARD_PROTOCOL], guest);
    },
  }),
];
