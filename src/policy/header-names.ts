/** These say where a request goes, where it ends, or what becomes of the connection. */
const STRUCTURAL =
  /^(?:host|content-length|transfer-encoding|connection|keep-alive|upgrade|te|trailer|expect|http2-settings|proxy-.*)$/i;

/** Why the gate will not set a header of this name, if it will not. */
export function headerNameProblem(name: string): string | undefined {
  if (!/^[\w!#$%&'*+.^`|~-]{1,64}$/.test(name)) return 'is not the name of a header, of at most 64 characters';
  // Some servers read "_" as "-".
  return STRUCTURAL.test(name.replaceAll('_', '-')) ? 'routes or frames a request, and cannot be set' : undefined;
}

export const HEADER_VALUE = /^[\t -~]*$/;
