import type { z } from 'zod';
import { duration, section, wholeNumber } from '../policy/schema.ts';
import type { Surroundings } from './config-files.ts';
import { yesOrNo } from './receiver.ts';

const DAY_MS = 86_400_000;

const switches = { enabled: yesOrNo.default(true), freeze: yesOrNo.default(false) };
const canFreeze = ({ enabled, freeze }: { enabled: boolean; freeze: boolean }): boolean => enabled || !freeze;
const DEAD_FREEZE = { path: ['freeze'], error: 'an alert that is not enabled cannot freeze; remove one of the two' };

const plain = section(switches)
  .refine(canFreeze, DEAD_FREEZE)
  .transform(({ enabled, freeze }) => (enabled ? { freeze } : undefined));

const denials = section({
  ...switches,
  count: wholeNumber(1, 1000).default(20),
  within: duration(1000, DAY_MS).optional(),
})
  .refine(canFreeze, DEAD_FREEZE)
  .transform(({ enabled, freeze, count, within = 10_000 }) =>
    enabled ? { count, withinMs: within, freeze } : undefined,
  );

export const alertsSection = (_surroundings: Surroundings) =>
  section({ denials, limit: plain, violation: plain, quiet: duration(1000, DAY_MS).optional() }).transform(
    ({ quiet = 60_000, ...kinds }) => ({ ...kinds, quietMs: quiet }),
  );

export type AlertsSettings = z.output<ReturnType<typeof alertsSection>>;
