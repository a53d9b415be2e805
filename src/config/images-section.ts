import type { z } from 'zod';
import { section } from '../policy/schema.ts';
import type { Surroundings } from './config-files.ts';

export const imagesSection = (_: Surroundings) => section({});

export type ImagesSettings = z.output<ReturnType<typeof imagesSection>>;
