const NAME = 'stockade-preview';
/** A browser takes `=name=value` for a cookie with no name, and sends it back as `name=value`. */
const OURS = new RegExp(`^[\\s=]*(__Host-)?${NAME}\\s*(=|$)`, 'i');

/** No script or sibling can plant a cookie with this prefix, which only HTTPS may use. */
const nameFor = (isSecure: boolean): string => (isSecure ? `__Host-${NAME}` : NAME);

export function ourSetCookie(secret: string, expiresAtMs: number, isSecure: boolean): string {
  const maxAge = Math.round((expiresAtMs - Date.now()) / 1000);
  return `${nameFor(isSecure)}=${secret}; Path=/; Max-Age=${maxAge}; HttpOnly; SameSite=Lax${isSecure ? '; Secure' : ''}`;
}

/** There may be several, and the true one need not be first. */
export function ourSecrets(cookieHeader: string | undefined): string[] {
  const pairs = cookieHeader?.split(';').filter((pair) => OURS.test(pair)) ?? [];
  return pairs.map((pair) => pair.slice(pair.lastIndexOf('=') + 1).trim());
}

export function withoutOurs(cookieHeader: string): string {
  return cookieHeader
    .split(';')
    .filter((pair) => !OURS.test(pair))
    .join(';')
    .trim();
}

/** A guest's Set-Cookie, made good for its own host alone. Empty if it would replace ours. */
export function confined(setCookie: string): string {
  const [pair = '', ...attributes] = setCookie.split(';');
  return OURS.test(pair) ? '' : [pair, ...attributes.filter((text) => !/^\s*domain\s*(=|$)/i.test(text))].join(';');
}
