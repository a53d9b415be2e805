import type { z } from 'zod';
import { section } from '../policy/schema.ts';
import type { Surroundings } from './config-files.ts';

export const serveSection = (_surroundings: Surroundings) => section({});

export type ServeSettings = z.output<ReturnType<typeof serveSection>>;
