import { z } from 'zod';
import {
  ARCHIVE,
  DIGEST,
  DOCKER_HUB,
  formatImageReference,
  looksLikeRegistry,
  readImageReference,
} from '../core/image-reference.ts';
import type { Decision, Policy } from './policy.ts';
import { listed, quoted } from './wording.ts';

/**
 * Unset: any image. A pattern is `*`, a path that ends in `/*` or `/**`, or a repository or `archive` with or without
 * `@digest`. Each names its registry, in the spelling that origins have.
 */
export type ImageRules = string[] | undefined;

export interface ImageAction {
  type: 'use-image';
  /** Each is `registry/repository@digest`, or `archive@digest`. */
  origins: string[];
  /** They have no digests yet. It is allowed if some digest would be. */
  unresolved?: boolean;
}

const MAX_PATTERNS = 10_000;
const EXAMPLE = '[python, "ghcr.io/acme/**"]';

function readPattern(written: string): string | { problem: string } {
  const text = written.trim();
  if (text === '*' || text === '**') return '*';
  if (text === ARCHIVE || (text.startsWith(`${ARCHIVE}@`) && DIGEST.test(text.slice(ARCHIVE.length + 1)))) return text;
  if (text.startsWith('sha256:')) return { problem: 'a digest needs its repository, as in python@sha256:…' };
  const isRegistry = !/[/@]/.test(text) && looksLikeRegistry(text.replace(/:[^:\]]*$/, ''));
  const [, stem = text, wildcard = isRegistry ? '**' : undefined] = /^(.*)\/(\*\*?)$/s.exec(text) ?? [];
  if (stem.includes('*')) return { problem: 'a wildcard can only be the last part, as in "ghcr.io/acme/*" or "/**"' };
  // Under a wildcard, a name that stands for its matches is read in its place.
  const reference = readImageReference(wildcard ? `${stem}/x/x` : text);
  if (typeof reference === 'string') return { problem: reference };
  if (wildcard) {
    const prefix = `${reference.registry}/${reference.repository}`.slice(0, -'x/x'.length);
    if (prefix !== `${DOCKER_HUB}/` || wildcard === '**') return prefix + wildcard;
    return { problem: `Docker's own images are "${DOCKER_HUB}/library/*", and all of its hub is "${DOCKER_HUB}/**"` };
  }
  if (!reference.digest && text.endsWith(`:${reference.tag}`)) {
    return { problem: 'a tag can be moved, so no policy matches one; leave it out, or add "@sha256:…"' };
  }
  return formatImageReference({ ...reference, tag: undefined });
}

const pattern = z.unknown().transform((input, context) => {
  const read = typeof input === 'string' ? readPattern(input) : { problem: 'it is not text' };
  if (typeof read === 'string') return read;
  context.addIssue({ code: 'custom', message: `this can match no image: ${read.problem}` });
  return z.NEVER;
});

/** A key with nothing under it is an empty list, which leaves only what was not pulled. */
export const imagesSchema = z.preprocess(
  (input) => input ?? [],
  z
    .array(pattern, { error: `expected a list, such as ${EXAMPLE}` })
    .max(MAX_PATTERNS, { error: `expected at most ${MAX_PATTERNS} items` }),
);

function covers(pattern: string, origin: string, unresolved: boolean): boolean {
  const [name = ''] = origin.split('@');
  if (pattern === '*' || pattern === name || pattern === origin) return true;
  if (pattern.endsWith('/**')) return name.startsWith(pattern.slice(0, -2));
  if (pattern.endsWith('/*')) return name.slice(0, name.lastIndexOf('/') + 1) === pattern.slice(0, -1);
  return unresolved && pattern.startsWith(`${origin}@`);
}

export function decideImage({ name, images }: Policy, { origins, unresolved = false }: ImageAction): Decision {
  const terms = { policy: name, rule: 'images' };
  if (!images) return { verdict: 'allow', ...terms, reason: 'The policy allows any image' };
  const refused = origins.find((origin) => !images.some((allowed) => covers(allowed, origin, unresolved)));
  if (refused === undefined) return { verdict: 'allow', ...terms, reason: 'The policy lists each image in it' };
  const [repository = ''] = refused.split('@');
  const isPinned = images.some((allowed) => allowed.startsWith(`${repository}@`));
  const suggestion = `- ${quoted(isPinned || repository === ARCHIVE ? refused : repository)}`;
  const allowed = images.length > 0 ? `only ${listed(images)}` : 'only the built-in images';
  const what = refused === ARCHIVE ? 'An image from an archive' : `The image ${refused}`;
  const reason = `${what} is denied by policy "${name}": it allows ${allowed}. To permit it, add under images:  ${suggestion}`;
  return { verdict: 'deny', ...terms, reason, suggestion };
}
