import type { z } from 'zod';
import { section } from '../policy/schema.ts';
import type { Surroundings } from './config-files.ts';

export const sessionsSection = (_: Surroundings) => section({});

export type SessionsSettings = z.output<ReturnType<typeof sessionsSection>>;
