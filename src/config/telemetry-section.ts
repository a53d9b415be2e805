import { z } from 'zod';
import type { Sensitive } from '../core/sensitive.ts';
import { section, word } from '../policy/fields.ts';
import { HEADER_VALUE, headerNameProblem } from '../policy/header-names.ts';
import type { Surroundings } from './config-files.ts';
import { inlineOrFile, receiverKeys, receiverToken, receiverUrl } from './receiver.ts';

const VALUE_ERROR = 'expected text on one line, { file: PATH } or { env: VARIABLE }';
const SAMPLE_ERROR = 'expected a number from 0 to 1';
const MIN_TOKEN_LENGTH = 16;

const headers = ({ env, file }: Surroundings) => {
  const value = z.preprocess(
    (input) => (typeof input === 'object' ? input : { text: String(input) }),
    section({ text: z.string().optional(), file: file.optional(), env: z.string().optional() }),
  );
  const error = 'expected a mapping from the names of headers to their values';
  return z
    .preprocess((input) => input ?? {}, z.record(z.string(), value, { error }))
    .transform((all, context) =>
      Object.entries(all).map(([name, given]): [string, Sensitive] => {
        const refuse = (message: string): void => context.addIssue({ code: 'custom', path: [name], message });
        const sensitive = (given.text ?? given.file ?? env[given.env as string] ?? '').trim();
        const problem = headerNameProblem(name);
        if (problem) refuse(`this ${problem}`);
        else if (given.env !== undefined && !sensitive) refuse('that variable is not set');
        else if (Object.keys(given).length !== 1 || !sensitive || !HEADER_VALUE.test(sensitive)) refuse(VALUE_ERROR);
        return [name, { sensitive }];
      }),
    );
};

/** Collectors are commonly named by their origin alone. */
function withTracesPath({ sensitive }: Sensitive): Sensitive {
  const url = new URL(sensitive);
  if (url.pathname === '/') url.pathname = '/v1/traces';
  return { sensitive: url.href };
}

const scrapeToken = receiverToken.refine(({ sensitive }) => sensitive.length >= MIN_TOKEN_LENGTH, {
  error: `expected at least ${MIN_TOKEN_LENGTH} characters. To make one: openssl rand -hex 20`,
});

export const telemetrySection = (surroundings: Surroundings) =>
  section({
    logs: word(['text', 'json']).default('text'),
    metrics: section({
      token: scrapeToken.optional(),
      tokenFile: surroundings.file.pipe(scrapeToken).optional(),
    }).transform(({ token, tokenFile }, context) => ({ token: inlineOrFile('token', [token, tokenFile], context) })),
    traces: section({
      ...receiverKeys,
      headers: headers(surroundings),
      sample: z.number({ error: SAMPLE_ERROR }).min(0, SAMPLE_ERROR).max(1, SAMPLE_ERROR).default(1),
      service: z.string({ error: 'expected a name' }).min(1).max(255).default('stockade'),
    })
      .transform(({ url, plainHttp, ...rest }, context) => ({
        url: withTracesPath(receiverUrl({ url, plainHttp }, context)),
        ...rest,
      }))
      .nullish(),
  });

export type TelemetrySettings = z.output<ReturnType<typeof telemetrySection>>;
export type TraceSettings = NonNullable<TelemetrySettings['traces']>;
