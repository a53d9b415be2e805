import type { z } from 'zod';
import { section } from '../policy/schema.ts';
import type { Surroundings } from './config-files.ts';

export const pricesSection = (_: Surroundings) => section({});

export type PricesSettings = z.output<ReturnType<typeof pricesSection>>;
