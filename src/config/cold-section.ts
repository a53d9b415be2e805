import type { z } from 'zod';
import { section } from '../policy/schema.ts';
import type { Surroundings } from './config-files.ts';

export const coldSection = (_: Surroundings) => section({});

export type ColdSettings = z.output<ReturnType<typeof coldSection>>;
