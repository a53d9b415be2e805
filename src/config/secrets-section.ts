import type { z } from 'zod';
import { section } from '../policy/schema.ts';
import type { Surroundings } from './config-files.ts';

export const secretsSection = (_surroundings: Surroundings) => section({});

export type SecretsSettings = z.output<ReturnType<typeof secretsSection>>;
