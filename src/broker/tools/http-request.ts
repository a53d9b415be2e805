import { type HttpTool, PLACE } from '../../config/http-tool.ts';
import { StockadeError } from '../../core/errors.ts';
import { isObject, type JsonObject } from '../../core/json-shape.ts';
import type { Post } from '../../core/post.ts';
import { formatBytes, KiB } from '../../core/units.ts';
import { HEADER_VALUE } from '../../policy/header-names.ts';

const MAX_HEAD_BYTES = 16 * KiB;
/** Many servers and proxies unescape a path, some twice, before they split it. Some end a segment at ";". */
const LEAVES_SEGMENT = /[/\\\p{Cc}]|%[\da-f]{2}|^[.\s]*(;|$)/iu;

function refuse(message: string): never {
  throw new StockadeError('invalid_argument', message);
}

const namesIn = (template: string): string[] => [...template.matchAll(PLACE)].map(([, name]) => name as string);

/** The name, if the template is one argument and nothing else. */
function onlyName(template: string): string | undefined {
  const [name] = namesIn(template);
  return template === `{${name}}` ? name : undefined;
}

function textOf(name: string, value: unknown): string {
  if (typeof value === 'object' || value === undefined)
    refuse(`The argument ${name} must be text, a number, true or false`);
  return String(value);
}

function inSegment(text: string, name: string): string {
  if (LEAVES_SEGMENT.test(text))
    refuse(
      `The argument ${name} is one part of a path, so it cannot be empty or only dots, or hold a slash or an escape`,
    );
  return encodeURIComponent(text);
}

function inHeader(text: string, name: string): string {
  return HEADER_VALUE.test(text)
    ? text
    : refuse(`The argument ${name} goes in a header, so it must be one line of ASCII`);
}

/** Each argument stays data in its place. What has a place for an argument that is not given is left out. */
export function requestOf(tool: HttpTool, given: JsonObject): Post {
  const values = new Map(Object.entries(given));
  const isGiven = (template: string): boolean => namesIn(template).every((name) => values.has(name));
  const filled = (template: string, encode = (text: string, _name: string) => text): string =>
    template.replace(PLACE, (_, name: string) => encode(textOf(name, values.get(name)), name));
  const filledJson = (template: unknown): unknown => {
    if (Array.isArray(template)) return template.map(filledJson).filter((item) => item !== undefined);
    if (isObject(template))
      return Object.fromEntries(Object.entries(template).map(([key, inner]) => [key, filledJson(inner)]));
    if (typeof template !== 'string') return template;
    if (!isGiven(template)) return undefined;
    const name = onlyName(template);
    return name ? values.get(name) : filled(template);
  };

  const query = tool.query.flatMap(([key, template]) => {
    if (!isGiven(template)) return [];
    const name = onlyName(template);
    const texts = name ? [values.get(name)].flat().map((item) => textOf(name, item)) : [filled(template)];
    return texts.map((text) => `${encodeURIComponent(key)}=${encodeURIComponent(text)}`);
  });
  const url = tool.origin + filled(tool.path, inSegment) + (query.length > 0 ? `?${query.join('&')}` : '');
  const body = JSON.stringify(filledJson(tool.body)) as string | undefined;
  const own = tool.headers.flatMap(([name, template]) =>
    isGiven(template) ? [[name, filled(template, inHeader)]] : [],
  );
  if (url.length + own.flat().join('').length > MAX_HEAD_BYTES)
    refuse(`The arguments make a URL and headers of over ${formatBytes(MAX_HEAD_BYTES)}`);
  const headers = { ...(body !== undefined && { 'Content-Type': 'application/json' }), ...Object.fromEntries(own) };
  return { method: tool.method, url, headers, body };
}
