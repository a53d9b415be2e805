import type { z } from 'zod';
import { section } from '../policy/schema.ts';
import type { Surroundings } from './config-files.ts';

export const auditSection = (_surroundings: Surroundings) => section({});

export type AuditSettings = z.output<ReturnType<typeof auditSection>>;
