import { unescape as percentDecoded } from 'node:querystring';

/** The `user:password` in a URL, if it has one. */
export function userInfoOf({ username, password }: URL): string | undefined {
  return username || password ? `${percentDecoded(username)}:${percentDecoded(password)}` : undefined;
}
