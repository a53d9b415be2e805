import { z } from 'zod';
import { section } from '../policy/schema.ts';
import type { Surroundings } from './config-files.ts';
import { inlineOrFile, receiverKeys, receiverUrl } from './receiver.ts';

const MAX_WEBHOOKS = 32;
const EVENTS = ['alert', 'approval', 'approval.request', 'approval.allow', 'approval.deny'];
const EVENTS_ERROR = `expected a list of one or more of ${EVENTS.join(', ')}`;
const SECRET_ERROR =
  'expected "whsec_" and at least 24 bytes in base64. To make one: echo whsec_$(openssl rand -base64 32)';

const secret = z
  .string({ error: SECRET_ERROR })
  .trim()
  .regex(/^whsec_(?:[a-zA-Z\d+/]{4}){8,64}(?:[a-zA-Z\d+/]{2}(?:==)?|[a-zA-Z\d+/]{3}=?)?$/, { error: SECRET_ERROR })
  .transform((text) => ({ sensitive: text.slice('whsec_'.length) }));

const event = z
  .string({ error: EVENTS_ERROR })
  .toLowerCase()
  .refine((type) => EVENTS.includes(type), { error: EVENTS_ERROR });

const webhook = ({ file }: Surroundings) =>
  section({
    ...receiverKeys,
    secret: secret.optional(),
    secretFile: file.pipe(secret).optional(),
    events: z.array(event, { error: EVENTS_ERROR }).min(1, { error: EVENTS_ERROR }).default(['alert', 'approval']),
  }).transform((hook, context) => {
    const key = inlineOrFile('secret', [hook.secret, hook.secretFile], context);
    if (key) return { url: receiverUrl(hook, context), secret: key, events: hook.events };
    context.addIssue({ code: 'custom', message: `a secret or a secretFile is needed: ${SECRET_ERROR}` });
    return z.NEVER;
  });

export const webhooksSection = (surroundings: Surroundings) =>
  z.preprocess(
    (input) => input ?? [],
    z
      .array(webhook(surroundings), {
        error: 'expected a list, such as [{ url: "https://…", secretFile: hook.secret }]',
      })
      .max(MAX_WEBHOOKS, { error: `expected at most ${MAX_WEBHOOKS}` }),
  );

export type WebhooksSettings = z.output<ReturnType<typeof webhooksSection>>;
