import { z } from 'zod';
import { section, word } from './fields.ts';
import { headerNameProblem } from './header-names.ts';
import type { Credential } from './network.ts';

const text = (pattern: RegExp, error: string) => z.string({ error }).regex(pattern, { error }).optional();

/** The further keys that each placement takes. */
const TAKES = { bearer: [], basic: ['user'], header: ['header', 'prefix'], placeholder: ['placeholder'] };

export const credentialSchema = section({
  secret: text(/^[\w-]{1,128}$/, 'expected the name of a secret, of letters, digits, "-" and "_"'),
  identity: text(/^[!-~]{1,512}$/, 'expected the audience of the token, such as https://api.example.com'),
  as: word(['bearer', 'basic', 'header', 'placeholder'], 'expected bearer, basic, header or placeholder').optional(),
  user: text(/^[ -9;-~]{0,256}$/, 'expected a user name with no ":"'),
  header: text(/./, 'expected the name of a header, such as X-Api-Key'),
  prefix: text(/^[ -~]{1,256}$/, 'expected printable text, such as "token "'),
  placeholder: text(/^[\w.~-]{4,128}$/, 'expected 4 to 128 letters, digits, "-", "_", "." or "~", such as API_KEY'),
}).transform(({ secret, identity, as = 'bearer', ...rest }, context): Credential => {
  const refuse = (path: string[], message: string): void => context.addIssue({ code: 'custom', path, message });
  if (!secret === !identity) refuse([], 'expected either secret or identity, as in { secret: forge, as: bearer }');
  for (const key of Object.keys(rest)) {
    if (!(TAKES[as] as string[]).includes(key)) refuse([key], `this key has no meaning with "as: ${as}"`);
  }
  if ((as === 'header' || as === 'placeholder') && !rest[as]) refuse(['as'], `"as: ${as}" needs the key ${as}`);
  const problem = rest.header && headerNameProblem(rest.header);
  if (problem) refuse(['header'], `this ${problem}`);
  return { ...(secret ? { secret } : { audience: identity }), as, ...rest } as Credential;
});
