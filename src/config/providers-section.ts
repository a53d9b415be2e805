import type { z } from 'zod';
import { section } from '../policy/schema.ts';
import type { Surroundings } from './config-files.ts';

export const providersSection = (_: Surroundings) => section({});

export type ProvidersSettings = z.output<ReturnType<typeof providersSection>>;
