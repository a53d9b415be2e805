import { z } from 'zod';
import { type Route, route, time } from '../admin/route.ts';
import { isoTime } from '../rest-context.ts';
import { OVERVIEW_ROUTES } from './overview-routes.ts';
import { DASHBOARD_PATH } from './pages.ts';
import { POLICY_LIST_ROUTES } from './policy-list-routes.ts';
import { TIMELINE_ROUTES } from './timeline-routes.ts';

export const DASHBOARD_ROUTES: Route[] = [
  route({
    method: 'post',
    path: '/dashboard-links',
    summary: "Make a link that signs one browser in to the dashboard, with this key's rights. It works once",
    status: 201,
    reply: z.object({ url: z.string(), expiresAt: time }),
    async handle({ services: { keys, address }, caller, c }) {
      const { secret, expiresAtMs } = await keys.signIns.link(caller);
      // A fragment reaches no proxy's log, and no program that fetches a link to show a preview of it.
      return { url: `${address.urlFor(c.env.incoming)}${DASHBOARD_PATH}#${secret}`, expiresAt: isoTime(expiresAtMs) };
    },
  }),
  route({
    method: 'delete',
    path: '/dashboard-sign-ins',
    summary: "End all of this key's sign-ins and links. A sign-in ends only itself",
    reply: z.object({ ended: z.int() }),
    handle: async ({ services, caller }) => ({ ended: await services.keys.signIns.end(caller) }),
  }),
  ...OVERVIEW_ROUTES,
  ...TIMELINE_ROUTES,
  ...POLICY_LIST_ROUTES,
];
