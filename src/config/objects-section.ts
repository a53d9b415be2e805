import type { z } from 'zod';
import { section } from '../policy/schema.ts';
import type { Surroundings } from './config-files.ts';

export const objectsSection = (_: Surroundings) => section({});

export type ObjectsSettings = z.output<ReturnType<typeof objectsSection>>;
