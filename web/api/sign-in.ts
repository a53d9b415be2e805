import type { SignInJson } from '../../src/api/dashboard/pages.ts';
import { admin, call } from './call.ts';
import { forgetSignIn, keepSignIn, signInToken } from './kept-sign-in.ts';

/** `secret` is a key or a link's, and is not kept. */
export async function signIn(secret: string): Promise<void> {
  const options = { json: { secret }, headers: { 'X-API-Key': '' } };
  keepSignIn((await call<SignInJson>('POST', '/dashboard/sign-in', options)).token);
}

/** The browser forgets it even if the server cannot be told. */
export async function signOut(): Promise<void> {
  const token = signInToken();
  await admin('DELETE', '/dashboard-sign-ins').catch(() => {});
  forgetSignIn(token);
}

/** Takes the secret out of the address, if the page was opened by a link. */
export function takeLink(): string | undefined {
  const secret = /^#(link_\w*)/.exec(location.hash)?.[1];
  if (secret) history.replaceState(null, '', '#/');
  return secret;
}
