import type { z } from 'zod';
import { section } from '../policy/schema.ts';
import type { Surroundings } from './config-files.ts';

export const webhooksSection = (_surroundings: Surroundings) => section({});

export type WebhooksSettings = z.output<ReturnType<typeof webhooksSection>>;
