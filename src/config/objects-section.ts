import type { z } from 'zod';
import { section } from '../policy/schema.ts';
import { type S3Settings, s3Section } from './cold-section.ts';
import type { Surroundings } from './config-files.ts';

/** Without `s3`, objects are files in the state directory. */
export interface ObjectsSettings {
  s3?: S3Settings;
}

export const objectsSection = (surroundings: Surroundings): z.ZodType<ObjectsSettings> =>
  section({ s3: s3Section(surroundings).optional() });
