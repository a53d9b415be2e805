import type { z } from 'zod';
import { section } from '../policy/schema.ts';
import type { Surroundings } from './config-files.ts';

export const alertsSection = (_surroundings: Surroundings) => section({});

export type AlertsSettings = z.output<ReturnType<typeof alertsSection>>;
