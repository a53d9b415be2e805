import type { z } from 'zod';
import { section } from '../policy/schema.ts';
import type { Surroundings } from './config-files.ts';

export const approvalsSection = (_surroundings: Surroundings) => section({});

export type ApprovalsSettings = z.output<ReturnType<typeof approvalsSection>>;
