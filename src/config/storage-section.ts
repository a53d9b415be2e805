import type { z } from 'zod';
import { section } from '../policy/schema.ts';
import type { Surroundings } from './config-files.ts';

export const storageSection = (_: Surroundings) => section({});

export type StorageSettings = z.output<ReturnType<typeof storageSection>>;
