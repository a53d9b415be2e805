/** These say where a request goes, where it ends, or what becomes of the connection. */
const STRUCTURAL =
  /^(?:host|content-length|transfer-encoding|connection|keep-alive|upgrade|te|trailer|expect|http2-settings|proxy-.*)$/i;

/** Some servers read "_" as "-". */
export const asServersRead = (name: string): string => name.toLowerCase().replaceAll('_', '-');

/** Many servers take the method from one of these. */
export const overridesMethod = (name: string): boolean =>
  /^x[-_](http[-_]method([-_]override)?|method[-_]override)$/i.test(name);

/** Why the gate will not set a header of this name, if it will not. */
export function headerNameProblem(name: string): string | undefined {
  if (!/^[\w!#$%&'*+.^`|~-]{1,64}$/.test(name)) return 'is not the name of a header, of at most 64 characters';
  if (overridesMethod(name)) return 'changes the method of a request, and cannot be set';
  return STRUCTURAL.test(asServersRead(name)) ? 'routes or frames a request, and cannot be set' : undefined;
}

export const HEADER_VALUE = /^[\t -~]*$/;
