/** Whether anybody can register a name under this `*.name`, as under `*.com` or `*.github.io`. */
export function isOverPublicSuffix(pattern: string): boolean {
  if (!pattern.startsWith('*.')) return false;
  // The list is large and the decider cannot wait, so it is loaded by `require`, which the bundler keeps lazy.
  const { parse } = require('tldts') as typeof import('tldts');
  const name = pattern.slice(2);
  const { publicSuffix, isIcann, isPrivate } = parse(`any-name.${name}`, {
    allowPrivateDomains: true,
    extractHostname: false,
  });
  return Boolean(isIcann || isPrivate) && (publicSuffix ?? '').length >= name.length;
}
