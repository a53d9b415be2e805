import { z } from 'zod';
import { type PostTarget, postTargetOf } from '../core/post.ts';
import type { Sensitive } from '../core/sensitive.ts';

const URL_ERROR = 'expected a URL that starts with https://';
const TOKEN_ERROR = 'expected a token on one line, of ASCII with no spaces';

export const yesOrNo = z.boolean({ error: 'expected true or false' });

/** The keys of whatever the server posts to. No message quotes a value, since any may be a secret. */
export const receiverKeys = {
  url: z.string({ error: URL_ERROR }).refine(postTargetOf, { error: URL_ERROR }),
  plainHttp: yesOrNo.default(false),
};

export const receiverToken = z
  .string({ error: TOKEN_ERROR })
  .trim()
  .regex(/^[!-~]{1,8192}$/, { error: TOKEN_ERROR })
  .transform((sensitive): Sensitive => ({ sensitive }));

export function receiverUrl(
  { url, plainHttp }: { url: string; plainHttp: boolean },
  context: z.RefinementCtx,
): Sensitive {
  const { tls, isLocal } = postTargetOf(url) as PostTarget;
  if (!tls && !plainHttp && !isLocal) {
    const message = 'anyone on the way can read http://; use https://, or add "plainHttp: true" beside it';
    context.addIssue({ code: 'custom', path: ['url'], message });
  }
  return { sensitive: new URL(url).href };
}

/** A secret that stands in the config under `key`, or in a file that it names under `<key>File`. */
export function inlineOrFile(
  key: string,
  [inline, fromFile]: (Sensitive | undefined)[],
  context: z.RefinementCtx,
): Sensitive | undefined {
  if (inline && fromFile)
    context.addIssue({ code: 'custom', path: [key], message: `expected ${key} or ${key}File, not both` });
  return inline ?? fromFile;
}
