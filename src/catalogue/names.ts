import { StockadeError } from '../core/errors.ts';
import { randomHex } from '../core/ids.ts';
import { E2B_IMAGES } from '../core/workload-templates.ts';
import { DEFAULT_TAG, type Found, type Template } from './template.ts';

export const MAX_TAGS = 100;

export const newTemplateId = (): string => `t${randomHex(19)}`;

function refuse(what: string, text: string, form: string): never {
  throw new StockadeError('invalid_argument', `${JSON.stringify(text.slice(0, 200))} cannot be ${what}`, {
    hint: `Use ${form}.`,
  });
}

/** `name`, `name:tag` or `project/name:tag`, in any letter case. What is before a slash must be the caller's own project. */
export function parseReference(project: string, reference: string): { name: string; tag?: string } {
  const [path = '', tag] = reference.trim().toLowerCase().split(/:(.*)/s);
  const builtIn = E2B_IMAGES.get(path.replace(/^docker\.io\//, ''));
  if (builtIn) return { name: builtIn, tag: builtIn === 'base' && tag !== 'latest' ? tag : undefined };
  const prefix = `${project.toLowerCase()}/`;
  return { name: path.startsWith(prefix) ? path.slice(prefix.length) : path, tag };
}

export function checkName(name: string): string {
  if (/^[a-z0-9_][a-z0-9_-]{0,127}$/.test(name) && !/^t[0-9a-f]{19}$/.test(name)) return name;
  return refuse('the name of a template', name, 'up to 128 letters, digits, "-" and "_"');
}

export function checkTags(tags: string[]): string[] {
  const unique = [...new Set(tags.map((tag) => tag.trim().toLowerCase()))];
  for (const tag of unique)
    if (!/^[a-z0-9_.-]{1,128}$/.test(tag)) refuse('a tag', tag, 'up to 128 letters, digits, ".", "-" and "_"');
  return unique;
}

export const nameOf = ({ name, id }: Template): string => name ?? id;

/** What a caller can pass to get just this version. */
export function referenceOf({ template, version }: Found): string {
  return `${nameOf(template)}:${version.tags.includes(DEFAULT_TAG) ? DEFAULT_TAG : (version.tags[0] ?? version.id)}`;
}
