import { z } from 'zod';

const text = z.string().max(16_384);

/** E2B's `fromImageRegistry`. It is kept only in memory, and only for one pull. */
export const registryLoginSchema = z.discriminatedUnion('type', [
  z.object({
    type: z.literal('registry'),
    username: text.regex(/^[^:]*$/, { error: 'a user name cannot hold ":"' }),
    password: text,
  }),
  z.object({
    type: z.literal('aws'),
    awsAccessKeyId: text.trim().regex(/^\w{1,128}$/, { error: 'expected letters and digits' }),
    awsSecretAccessKey: text.trim().min(1),
    // It becomes part of a host's name.
    awsRegion: text
      .trim()
      .toLowerCase()
      .regex(/^[a-z]{2,4}(-[a-z]{1,16}){1,2}-\d{1,2}$/, { error: 'expected a region, such as eu-west-1' }),
  }),
  z.object({ type: z.literal('gcp'), serviceAccountJson: text }),
]);

export type RegistryLogin = z.output<typeof registryLoginSchema>;
