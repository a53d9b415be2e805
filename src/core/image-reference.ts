import { StockadeError } from './errors.ts';
import { formatEndpoint, parseEndpoint } from './hostname.ts';
import { terminalText } from './terminal-text.ts';
import { E2B_IMAGES } from './workload-templates.ts';

export const DOCKER_HUB = 'docker.io';
/** Where Docker Hub's API is. */
export const DOCKER_HUB_HOST = 'registry-1.docker.io';
/** What stands for the registry and repository in the origin of an image from a `docker save` file. */
export const ARCHIVE = 'archive';
export const DIGEST = /^sha256:[0-9a-f]{64}$/;

const MAX_REFERENCE_LENGTH = 1024;
const MAX_REPOSITORY_LENGTH = 255;
const COMPONENT = /^[a-z0-9]+(?:(?:\.|__?|-+)[a-z0-9]+)*$/;
const TAG = /^\w[\w.-]{0,127}$/;

export interface ImageReference {
  /** A host, with its port unless that is 443. */
  registry: string;
  repository: string;
  /** `latest`, if neither this nor a digest was written. Beside a digest, it is only a remark. */
  tag?: string;
  digest?: string;
}

/** As Docker tells a registry from a user of Docker Hub. */
export const looksLikeRegistry = (text: string): boolean => /[.:]|^localhost$/i.test(text);

/** The one spelling of a registry. It may be written as a URL, as the keys of Docker's own settings are. */
export function registryNamed(text: string): string | undefined {
  const endpoint = parseEndpoint(text.replace(/^https?:\/\/([^/]*)(?:\/(?:v[12]\/?)?)?$/i, '$1'), 443);
  if (!endpoint) return undefined;
  const name = formatEndpoint(endpoint, 443);
  if (name === 'index.docker.io' || name === DOCKER_HUB_HOST) return DOCKER_HUB;
  return looksLikeRegistry(name) ? name : formatEndpoint(endpoint);
}

/** Reads a reference as Docker does. A text in its place says what is wrong with it. */
export function readImageReference(written: string): ImageReference | string {
  const text = written.trim();
  if (text.length > MAX_REFERENCE_LENGTH) return 'it is too long';
  if (text.includes('://')) return 'leave the scheme out, as in ghcr.io/acme/app:1';
  const [named = '', digest, ...rest] = text.split('@');
  if (rest.length > 0 || (digest !== undefined && !DIGEST.test(digest))) {
    return 'what follows "@" must be "sha256:" and 64 hex digits in small letters';
  }
  const [, name = named, tag] = /^(.*):([^/:]*)$/s.exec(named) ?? [];
  if (tag !== undefined && !TAG.test(tag)) return 'a tag has 1 to 128 letters, digits, "_", "." and "-"';
  const path = name.split('/');
  const registry = path.length > 1 && looksLikeRegistry(path[0] ?? '') ? registryNamed(path.shift() ?? '') : DOCKER_HUB;
  if (!registry) return 'its registry is not a valid host and port';
  if (registry === DOCKER_HUB && path.length === 1) path.unshift('library');
  const repository = path.join('/');
  if (repository.length > MAX_REPOSITORY_LENGTH) return 'its name is too long';
  if (!path.every((part) => COMPONENT.test(part))) {
    return 'a name has small letters and digits, with ".", "_", "-" or "/" between them';
  }
  return { registry, repository, ...(digest ? { digest, ...(tag && { tag }) } : { tag: tag ?? 'latest' }) };
}

export function parseImageReference(text: string): ImageReference {
  const reference = readImageReference(text);
  if (typeof reference !== 'string') return reference;
  // What stands before an "@" may be a password.
  const shown = terminalText(
    text
      .slice(0, MAX_REFERENCE_LENGTH)
      .replace(/^.*@(?!sha\d)/s, '…@')
      .slice(0, 200),
  );
  throw new StockadeError('invalid_argument', `"${shown}" is not the name of an image: ${reference}`);
}

export function formatImageReference({ registry, repository, tag, digest }: ImageReference): string {
  return `${registry}/${repository}${digest ? `@${digest}` : tag ? `:${tag}` : ''}`;
}

/** The built-in template that one of E2B's images means here. But for `base`, that is so whatever the tag. */
export function builtInTemplateOf({ registry, repository, tag, digest }: ImageReference): string | undefined {
  const template = registry === DOCKER_HUB && !digest ? E2B_IMAGES.get(repository) : undefined;
  return template === 'base' && tag !== 'latest' ? undefined : template;
}
