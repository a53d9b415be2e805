import { isAbsolute, resolve } from 'node:path';
import { z } from 'zod';
import type { Sensitive } from '../core/sensitive.ts';
import { section } from '../policy/schema.ts';
import type { Surroundings } from './config-files.ts';
import { receiverKeys, receiverUrl } from './receiver.ts';

export interface S3Settings {
  /** Of the bucket, with no slash at its end. */
  url: string;
  /** Empty, or it ends with a slash. */
  prefix: string;
  region: string;
  accessKeyId: Sensitive;
  secretAccessKey: Sensitive;
  sessionToken?: Sensitive;
}

/** With neither, cold storage is a folder in the state directory. */
export interface ColdSettings {
  directory?: string;
  s3?: S3Settings;
}

const VARIABLES = {
  accessKeyIdFile: 'AWS_ACCESS_KEY_ID',
  secretAccessKeyFile: 'AWS_SECRET_ACCESS_KEY',
  sessionTokenFile: 'AWS_SESSION_TOKEN',
} as const;

const PATH_ERROR = 'expected an absolute path';
const PREFIX_ERROR = 'expected folders of letters, digits, "-", "_" and ".", such as stockade/cold';
const REGION_ERROR = 'expected a region, such as eu-west-1';

const directory = z
  .string({ error: PATH_ERROR })
  .refine((path) => isAbsolute(path) && !path.includes('\0'), { error: PATH_ERROR })
  .transform((path) => resolve(path));

const prefix = z
  .string({ error: PREFIX_ERROR })
  .max(512, { error: PREFIX_ERROR })
  .transform((text) => text.split('/').filter(Boolean))
  .refine((folders) => folders.every((folder) => /^\w[\w.-]*$/.test(folder)), { error: PREFIX_ERROR })
  .transform((folders) => folders.map((folder) => `${folder}/`).join(''));

export const s3Section = ({ env, file }: Surroundings) =>
  section({
    ...receiverKeys,
    prefix: prefix.default(''),
    region: z
      .string({ error: REGION_ERROR })
      .regex(/^[\w-]{1,64}$/, { error: REGION_ERROR })
      .toLowerCase()
      .default('us-east-1'),
    accessKeyIdFile: file.optional(),
    secretAccessKeyFile: file.optional(),
    sessionTokenFile: file.optional(),
  }).transform((given, context): S3Settings => {
    const refuse = (key: string, message: string): void => context.addIssue({ code: 'custom', path: [key], message });
    const url = new URL(receiverUrl(given, context).sensitive);
    if (url.href !== url.origin + url.pathname || !/^\/([\w.-]+\/?)?$/.test(url.pathname))
      refuse('url', 'expected https://HOST/BUCKET or https://BUCKET.HOST and no more; folders go in "prefix"');
    // A token in the shell belongs to the key in the shell.
    const hasFiles = (given.accessKeyIdFile ?? given.secretAccessKeyFile) !== undefined;
    const read = (key: keyof typeof VARIABLES): Sensitive | undefined => {
      const text = (given[key] ?? (hasFiles ? '' : env[VARIABLES[key]]))?.trim();
      if (text && !/^[!-~]{1,8192}$/.test(text))
        refuse(key, `expected ${given[key] ? 'the file' : VARIABLES[key]} to hold one word of ASCII`);
      if (!text && key !== 'sessionTokenFile')
        refuse(key, `expected a file that holds it${hasFiles ? '' : `, or the variable ${VARIABLES[key]}`}`);
      return text ? { sensitive: text } : undefined;
    };
    return {
      url: url.href.replace(/\/$/, ''),
      prefix: given.prefix,
      region: given.region,
      accessKeyId: read('accessKeyIdFile') as Sensitive,
      secretAccessKey: read('secretAccessKeyFile') as Sensitive,
      sessionToken: read('sessionTokenFile'),
    };
  });

export const coldSection = (surroundings: Surroundings): z.ZodType<ColdSettings> =>
  section({ directory: directory.optional(), s3: s3Section(surroundings).optional() }).refine(
    (cold) => !(cold.directory && cold.s3),
    { error: 'expected directory or s3, not both' },
  );
