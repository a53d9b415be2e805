import { z } from 'zod';
import { parseEndpoint } from '../core/hostname.ts';
import type { Sensitive } from '../core/sensitive.ts';
import { DEFAULT_WORKER_PORT } from '../core/service-ports.ts';
import { duration, section, wholeNumber } from '../policy/schema.ts';
import { certificates } from './certificates.ts';
import { type S3Settings, s3Section } from './cold-section.ts';
import type { Surroundings } from './config-files.ts';
import { parsedText } from './parsed-text.ts';
import { yesOrNo } from './receiver.ts';

export interface ClusterSettings {
  databaseUrl: Sensitive;
  s3: S3Settings;
  /** PEM. It signs the certificates of replicas and workers. */
  ca: { certificate: string; key: Sensitive };
  workerPort: number;
  /** The worker port as machines outside reach it, as `host:port`. */
  workerUrl?: string;
  leaseMs: number;
  certificateLifeMs: number;
  /** How long the sandboxes of a worker that has been told to stop have to finish. */
  drainTimeoutMs: number;
  /** Whether a built-in image goes to S3 at its first use, before anything waits for that. */
  uploadBuiltIns: boolean;
  /** Who may enrol with a ServiceAccount's token. */
  pods?: { namespace: string; serviceAccount: string };
}

const DATABASE_VARIABLE = 'STOCKADE_DATABASE_URL';
const DAY_MS = 86_400_000;
const NAME_ERROR = 'expected a name of lowercase letters, digits, "-" and "."';

const kubernetesName = z.string({ error: NAME_ERROR }).regex(/^[a-z0-9][a-z0-9.-]{0,252}$/, { error: NAME_ERROR });
const workerUrl = parsedText(
  (text) => parseEndpoint(text) && text,
  `a host and a port, such as stockade.example.com:${DEFAULT_WORKER_PORT}`,
);

const givenSection = (surroundings: Surroundings) =>
  section({
    databaseUrlFile: surroundings.file.optional(),
    s3: s3Section(surroundings),
    ca: section({ certificateFile: surroundings.file.pipe(certificates), keyFile: surroundings.file }),
    workerPort: wholeNumber(1, 65_535).default(DEFAULT_WORKER_PORT),
    workerUrl: workerUrl.optional(),
    lease: duration(1000, 600_000).optional(),
    certificateLife: duration(1000, 30 * DAY_MS).optional(),
    drainTimeout: duration(1000, DAY_MS).optional(),
    uploadBuiltIns: yesOrNo.default(true),
    pods: section({ namespace: kubernetesName, serviceAccount: kubernetesName }).optional(),
  });

export const clusterSection = (surroundings: Surroundings): z.ZodType<ClusterSettings | undefined> =>
  givenSection(surroundings)
    .transform(({ databaseUrlFile, ca, lease, certificateLife, drainTimeout, ...rest }, context): ClusterSettings => {
      const url = (databaseUrlFile ?? surroundings.env[DATABASE_VARIABLE] ?? '').trim();
      // The URL holds a password, so no message quotes it.
      if (!/^postgres(ql)?:\/\/\S+$/.test(url)) {
        const source = databaseUrlFile === undefined ? `a file, or the variable ${DATABASE_VARIABLE},` : 'the file';
        const message = `expected ${source} to hold a URL such as postgres://user:password@host/database`;
        context.addIssue({ code: 'custom', path: ['databaseUrlFile'], message });
      }
      return {
        ...rest,
        databaseUrl: { sensitive: url },
        ca: { certificate: ca.certificateFile.join(''), key: { sensitive: ca.keyFile } },
        leaseMs: lease ?? 20_000,
        certificateLifeMs: certificateLife ?? DAY_MS,
        drainTimeoutMs: drainTimeout ?? 300_000,
      };
    })
    .optional();
