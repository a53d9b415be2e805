import { z } from 'zod';
import { surroundingsOf } from '../../src/config/config-files.ts';
import { hostWithoutFiles } from '../../src/config/host-view.ts';
import { KEY_DESCRIPTIONS } from '../../src/config/key-descriptions.ts';
import { configSchema } from '../../src/config/schema.ts';

const SOURCE = 'src/config/key-descriptions.ts';
const SCALAR = { type: ['string', 'number', 'boolean'] };
const TOOL = 'policies.*.tools.allow[]';

/** What the loader's preprocessing takes besides, of which zod knows nothing. */
const SHORT_FORMS = {
  'prices.*': [{ const: 'free' }],
  'policies.*.tools': [{ type: 'array', maxItems: 0 }],
  [TOOL]: [{ type: 'string' }],
  [`${TOOL}.where.*`]: [SCALAR, { type: 'array' }],
  [`${TOOL}.where.*.oneOf`]: [SCALAR],
  [`${TOOL}.where.*.like`]: [{ type: 'string' }],
  'policies.*.network[].ports[]': [{ type: 'integer' }],
  'serve.behindProxy': [{ type: 'string' }],
  'storage.caches': [{ const: 'never' }],
  'storage.unnamedTemplates': [{ const: 'never' }],
  'telemetry.traces.headers.*': [SCALAR],
  'tools.*.http.*.body': [{ type: ['object', 'array', 'number', 'boolean'] }],
};

/** The part of a schema that meets the file's own value, and the default that zod gives it. */
function unwrap(schema) {
  const { type, innerType, in: first, out, defaultValue } = schema.def;
  if (type === 'default') return { ...unwrap(innerType), preset: defaultValue };
  if (innerType) return unwrap(innerType);
  if (type !== 'pipe') return { core: schema };
  if (first.def.type === 'unknown' && out.def.type === 'transform') return { core: schema };
  return unwrap(['transform', 'unknown'].includes(first.def.type) ? out : first);
}

/** Text that one of our parsers reads. A size or a duration tells its range when it refuses too large a value. */
function parsedText(schema) {
  for (const excess of ['4000000GiB', '99999d']) {
    const refusal = schema.safeParse(excess).error?.issues[0].message ?? '';
    const [, unit, range] = /^expected a (size|duration) .*,( from .*)$/.exec(refusal) ?? [];
    if (unit) return { type: 'string', pattern: '^\\s*[\\d.]+.*[A-Za-z]\\s*$', 'x-unit': unit, 'x-range': range };
  }
  return { type: 'string' };
}

export function editorSchema() {
  const unused = new Set(Object.keys(KEY_DESCRIPTIONS));
  const undescribed = [];

  function key(schema, path) {
    unused.delete(path);
    if (!KEY_DESCRIPTIONS[path]) undescribed.push(path);
    const [meaning, stated] = [KEY_DESCRIPTIONS[path]].flat();
    const preset = stated ?? unwrap(schema).preset;
    const isShown = preset !== undefined && !['""', '[]', '{}'].includes(JSON.stringify(preset));
    return { description: meaning, ...(isShown && { default: preset }), ...value(schema, path) };
  }

  function value(schema, written) {
    const path = written.replace(/^policies\.\*\.tools\.(ask|deny)\[\]/, TOOL);
    const forms = [shape(unwrap(schema).core, path), ...(SHORT_FORMS[path] ?? [])];
    if (schema.safeParse(null).success) forms.push({ type: 'null' });
    return forms.length > 1 ? { anyOf: forms } : forms[0];
  }

  function shape(core, path) {
    const below = (name) => (path ? `${path}.${name}` : name);
    const { type, shape: keys, element, valueType, options } = core.def;
    if (type === 'array') return { type, items: value(element, `${path}[]`) };
    if (type === 'record') return { type: 'object', additionalProperties: value(valueType, below('*')) };
    if (type === 'union') return { anyOf: options.map((option) => shape(unwrap(option).core, path)) };
    if (type === 'custom') return { type: 'object' };
    if (type === 'pipe' || type === 'unknown') return parsedText(core);
    if (type === 'object') {
      const entries = Object.entries(keys);
      const required = entries.filter(([, one]) => !one.safeParse(undefined).success).map(([name]) => name);
      const properties = Object.fromEntries(entries.map(([name, one]) => [name, key(one, below(name))]));
      return { type, properties, ...(required.length > 0 && { required }), additionalProperties: false };
    }
    // A pattern would lose its flags, and the trimming that comes before it.
    const { $schema, pattern, ...plain } = z.toJSONSchema(core, { io: 'input' });
    return plain;
  }

  const file = value(configSchema(surroundingsOf('stockade.yaml', {}), hostWithoutFiles({})), '');
  if (undescribed.length > 0) throw new Error(`Describe these keys in ${SOURCE}: ${undescribed.join(', ')}`);
  if (unused.size > 0) throw new Error(`These keys are gone; remove them from ${SOURCE}: ${[...unused].join(', ')}`);
  return { $schema: 'http://json-schema.org/draft-07/schema#', title: 'stockade.yaml', ...file };
}
