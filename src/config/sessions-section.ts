import type { z } from 'zod';
import { GiB, MiB } from '../core/units.ts';
import { section, size, wholeNumber } from '../policy/schema.ts';
import type { Surroundings } from './config-files.ts';

export const sessionsSection = (_: Surroundings) =>
  section({ maxRestarts: wholeNumber(0, 1000).optional(), log: size(MiB, GiB).optional() }).transform(
    ({ maxRestarts = 20, log = 16 * MiB }) => ({ maxRestarts, logBytes: log }),
  );

export type SessionsSettings = z.output<ReturnType<typeof sessionsSection>>;
