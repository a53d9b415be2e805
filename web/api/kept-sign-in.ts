import type { StockadeError } from '../../src/core/errors.ts';

/** Storage belongs to one origin. A cookie would also go to every other port of this host. */
const ITEM = 'stockade.sign-in';
const CHANGED = 'stockade:sign-in';

export const signInToken = (): string | undefined => localStorage.getItem(ITEM) ?? undefined;

export function keepSignIn(token: string): void {
  localStorage.setItem(ITEM, token);
  dispatchEvent(new CustomEvent(CHANGED));
}

export function forgetSignIn(token: string | undefined, why?: StockadeError): void {
  if (signInToken() !== token) return;
  localStorage.removeItem(ITEM);
  dispatchEvent(new CustomEvent(CHANGED, { detail: why }));
}

/** Also tells of what another tab does. */
export function onSignInChange(observer: (why?: StockadeError) => void, signal: AbortSignal): void {
  addEventListener(CHANGED, (event) => observer((event as CustomEvent).detail ?? undefined), { signal });
  addEventListener('storage', ({ key }) => (key ?? ITEM) === ITEM && observer(), { signal });
}
