import { z } from 'zod';
import { hangUpSignal } from '../../core/request-body.ts';
import { reviewSchema } from '../../review/shapes.ts';
import { type Route, route } from './route.ts';

const label = z.string().max(256);

export const REVIEW_ROUTES: Route[] = [
  route({
    method: 'post',
    path: '/reviews',
    summary: "Probe a real sandbox under a policy (default: the key's), and judge each layer. Nothing is dialled",
    body: z.strictObject({ policy: label.optional(), template: label.default('base') }),
    reply: reviewSchema,
    handle: ({ services, caller, body, c }) => services.reviews.run(caller, body, hangUpSignal(c.env.outgoing)),
  }),
];
