import { code } from './markdown.js';

const TYPES = { array: 'list', object: 'mapping', string: 'text' };

export const choicesOf = (schema) => (schema.anyOf ?? schema.oneOf)?.flatMap(choicesOf) ?? [schema];

function rangeOf({ minimum, maximum, exclusiveMinimum }) {
  const isStated = (bound) => Math.abs(bound) < Number.MAX_SAFE_INTEGER;
  const least = isStated(minimum) ? ` from ${minimum}` : isStated(exclusiveMinimum) ? ` above ${exclusiveMinimum}` : '';
  return least + (isStated(maximum) ? ` ${isStated(minimum) ? 'to' : 'up to'} ${maximum}` : '');
}

function wordsFor(schema, names) {
  const values = 'const' in schema ? [schema.const] : schema.enum;
  if (values) return values.map(code);
  if (schema.format === 'date-time') return 'time';
  if (schema.type === 'array' && schema.items?.type && schema.items.type !== 'object')
    return `list of ${typeText(schema.items, names)}`;
  return [schema.type ?? 'any'].flat().map((type) => (names[type] ?? type) + (schema['x-range'] ?? rangeOf(schema)));
}

/** What values a schema takes, in a few words. */
export function typeText(schema, names = TYPES) {
  const words = choicesOf(schema).flatMap((one) => wordsFor(one, one['x-unit'] ? { string: one['x-unit'] } : names));
  return [...new Set(words)].join(', ').replace(/, (?!.*, )/, ' or ');
}

/** Each named field at any depth, with its path, in which `[]` is an item of a list and `*` any key. */
export function fieldsOf(schema, path = '') {
  const below = (name) => (path ? `${path}.${name}` : name);
  return choicesOf(schema).flatMap(({ properties = {}, required = [], items, additionalProperties }) => [
    ...Object.entries(properties).flatMap(([name, field]) => [
      { path: below(name), field, isRequired: required.includes(name) },
      ...fieldsOf(field, below(name)),
    ]),
    ...(items ? fieldsOf(items, `${path}[]`) : []),
    ...(additionalProperties ? fieldsOf(additionalProperties, below('*')) : []),
  ]);
}
