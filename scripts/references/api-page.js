import { ADMIN_PREFIX } from '../../src/api/admin/admin-api.ts';
import { choicesOf, fieldsOf, typeText } from './json-schema-text.js';
import { code, contents, page, prose, sentence, table } from './markdown.js';

const jsonOf = (part) => part?.content?.['application/json']?.schema;
const hasFrames = (part) => part?.content?.['application/octet-stream'] !== undefined;

function inputRow(place, { path, field, isRequired }) {
  const preset = field.default === undefined ? '' : code(JSON.stringify(field.default));
  return [
    code(path),
    place,
    typeText(field, {}),
    isRequired && !preset ? 'required' : preset,
    prose(field.description ?? ''),
  ];
}

/** The names in a reply, on one line. */
function outline(schema) {
  const shapes = choicesOf(schema).map(({ properties, required = [], items }) => {
    if (items) return `[${outline(items) || '…'}]`;
    const fields = Object.entries(properties ?? {}).map(([name, field]) =>
      [required.includes(name) ? name : `${name}?`, outline(field)].filter(Boolean).join(': '),
    );
    return properties && `{ ${fields.join(', ')} }`;
  });
  return shapes.filter(Boolean).join(' | ');
}

function section({ method, path, summary, security, parameters, requestBody, responses }) {
  const [status, reply] = Object.entries(responses).find(([key]) => key !== 'default');
  const rows = [
    ...parameters
      .filter((parameter) => parameter.in === 'query')
      .map(({ name, schema, required }) => inputRow('query', { path: name, field: schema, isRequired: required })),
    ...fieldsOf(jsonOf(requestBody) ?? {}).map((field) => inputRow('body', field)),
  ];
  const distinct = [...new Map(rows.map((row) => [row.join(), row])).values()];
  const columns = distinct.some((row) => row[4]) ? 5 : 4;
  const json = jsonOf(reply) && code(outline(jsonOf(reply)) || typeText(jsonOf(reply), {}));
  const forms = [json, hasFrames(reply) && 'frames'].filter(Boolean).join(', or ');
  return [
    `### ${method.toUpperCase()} ${path}`,
    [sentence(summary), security && 'It needs no key.', hasFrames(requestBody) && 'The body is frames.']
      .filter(Boolean)
      .join(' '),
    table(
      ['Field', 'In', 'Type', 'Default', 'Meaning'].slice(0, columns),
      distinct.map((row) => row.slice(0, columns)),
    ),
    forms && `Reply (${status}): ${forms}`,
  ];
}

export function apiPage({ paths }) {
  const operations = Object.entries(paths).flatMap(([path, methods]) =>
    Object.entries(methods).map(([method, rest]) => ({ method, path: path.slice(ADMIN_PREFIX.length), ...rest })),
  );
  const groupOf = ({ path }) => path.split('/')[1];
  const groups = [...new Set(operations.map(groupOf))].sort();
  return page(
    'Admin API reference',
    `Paths lie under \`${ADMIN_PREFIX}\`, and take a key in \`X-API-Key\`. [API](../api.md) explains errors, frames and limits. A field with \`?\` may be absent, and a required one inside an optional object is needed only with that object. \`${ADMIN_PREFIX}/openapi.json\` has the full schemas.`,
    contents(groups),
    groups.map((group) => [`## ${group}`, operations.filter((one) => groupOf(one) === group).map(section)]),
  );
}
