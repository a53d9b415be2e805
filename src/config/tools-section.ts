import type { z } from 'zod';
import { section } from '../policy/schema.ts';
import type { Surroundings } from './config-files.ts';

export const toolsSection = (_: Surroundings) => section({});

export type ToolsSettings = z.output<ReturnType<typeof toolsSection>>;
