import { z } from 'zod';
import { entriesWithin, isObject, type JsonObject } from '../core/json-shape.ts';
import { section } from '../policy/fields.ts';
import { HEADER_VALUE, headerNameProblem } from '../policy/header-names.ts';
import { definitionProblem } from '../policy/tool-schemas.ts';
import { receiverKeys } from './receiver.ts';

/** Every text but `origin` is a template, in which `{name}` stands for that argument. */
export interface HttpTool {
  description: string;
  inputSchema: JsonObject;
  method: string;
  origin: string;
  /** As it is sent, escapes and all. */
  path: string;
  query: [name: string, value: string][];
  headers: [name: string, value: string][];
  /** Sent as JSON. */
  body?: unknown;
}

export const PLACE = /\{([A-Za-z_][\w-]*)\}/g;

const METHODS = ['GET', 'HEAD', 'DELETE', 'POST', 'PUT', 'PATCH'];
const METHOD_ERROR = `expected one of ${METHODS.join(', ')}`;
const DESCRIPTION_ERROR = 'expected a description, for the model to read';
const VALUE_ERROR = 'expected one line of ASCII, in quotes';

const placesIn = (template: unknown): string[] =>
  [...entriesWithin([template])].flatMap(([, value]) =>
    typeof value === 'string' ? [...value.matchAll(PLACE)].map(([, name]) => name as string) : [],
  );

export const httpToolSchema = section({
  description: z.string({ error: DESCRIPTION_ERROR }).min(1, { error: DESCRIPTION_ERROR }),
  method: z
    .string({ error: METHOD_ERROR })
    .toUpperCase()
    .refine((method) => METHODS.includes(method), { error: METHOD_ERROR })
    .default('GET'),
  url: z
    .string({ error: 'expected a URL that starts with https://' })
    .refine((url) => !/^[^/]*\/\/[^/?]*[{}@\\]|#/.test(url), {
      error: 'expected a fixed host, no login and no "#"; arguments go in the path or the query',
      abort: true,
    })
    .pipe(receiverKeys.url),
  headers: z
    .record(z.string(), z.string({ error: VALUE_ERROR }).regex(HEADER_VALUE, { error: VALUE_ERROR }), {
      error: 'expected a mapping from names of headers to values',
    })
    .default({}),
  body: z.unknown().optional(),
  schema: z.custom<JsonObject>(isObject, { error: 'expected a JSON Schema' }).default({}),
}).transform(({ description, method, url, headers, body, schema }, context): HttpTool => {
  const refuse = (key: string, message: string): void => context.addIssue({ code: 'custom', path: [key], message });
  const inputSchema = { type: 'object', ...schema, additionalProperties: false };
  const problem = definitionProblem({ inputSchema });
  if (problem) refuse('schema', problem);
  if (schema.additionalProperties || schema.patternProperties)
    refuse('schema', 'expected every argument to be named under "properties"');
  for (const name of Object.keys(headers)) {
    const fault = /^(authorization|cookie)$/i.test(name) ? 'belongs under "credential"' : headerNameProblem(name);
    if (fault) refuse('headers', `${name} ${fault}`);
  }

  const { origin, pathname, searchParams } = new URL(url);
  const path = pathname.replace(/%7B([\w-]+)%7D/g, '{$1}');
  const query = [...searchParams];
  const declared = Object.keys(isObject(schema.properties) ? schema.properties : {});
  const used = { url: placesIn([path, query]), headers: placesIn(headers), body: placesIn(body) };
  for (const [key, names] of Object.entries(used)) {
    for (const name of names)
      if (!declared.includes(name)) refuse(key, `{${name}} is not among the "properties" of the schema`);
  }
  if (placesIn(query.map(([name]) => name)).length > 0) refuse('url', 'an argument cannot be the name of a parameter');
  for (const name of placesIn(path)) {
    if (!Array.isArray(schema.required) || !schema.required.includes(name))
      refuse('schema', `{${name}} is in the path, so expected it under "required"`);
  }

  const hasBody = method.startsWith('P');
  const placed = new Set(Object.values(used).flat());
  const rest = declared.filter((name) => !placed.has(name)).map((name): [string, string] => [name, `{${name}}`]);
  for (const [name, place] of rest) {
    if (place.replace(PLACE, '') !== '') refuse('schema', `expected ${name} to be of letters, digits, "-" and "_"`);
    else if (body !== undefined) refuse('body', `the argument ${name} is used nowhere`);
    else if (!hasBody && searchParams.has(name)) refuse('url', `the argument ${name} would override the parameter`);
  }
  if (body !== undefined && !hasBody) refuse('body', `a ${method} has no body`);
  return {
    ...{ description, inputSchema, method, origin, path },
    query: hasBody ? query : [...query, ...rest],
    headers: Object.entries(headers),
    ...(hasBody && { body: body ?? Object.fromEntries(rest) }),
  };
});
