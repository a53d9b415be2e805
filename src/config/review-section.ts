import { z } from 'zod';
import { name, section } from '../policy/schema.ts';

const MAX_ACCEPTED = 10_000;
const FINDING_ERROR = 'expected the id of a finding, as "stockade review" prints it';
const REASON_ERROR = 'expected a reason of up to 500 characters, for the report';

const acceptance = section({
  policy: name,
  finding: z
    .string({ error: FINDING_ERROR })
    .trim()
    .toLowerCase()
    .regex(/^[a-z][ -~]{0,399}$/, { error: FINDING_ERROR }),
  reason: z.string({ error: REASON_ERROR }).trim().min(1, { error: REASON_ERROR }).max(500, { error: REASON_ERROR }),
});

export const reviewSection = section({
  accept: z
    .array(acceptance, { error: 'expected a list, such as [{ policy: open, finding: any-host, reason: "…" }]' })
    .max(MAX_ACCEPTED, { error: `expected at most ${MAX_ACCEPTED}` })
    .nullish(),
}).transform(({ accept }) => ({ accept: accept ?? [] }));

export type ReviewSettings = z.output<typeof reviewSection>;
