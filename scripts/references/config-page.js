import { choicesOf, fieldsOf, typeText } from './json-schema-text.js';
import { code, contents, page, prose, table } from './markdown.js';

const sectionOf = ({ path }) => /^\w+/.exec(path)[0];

function row({ path, field, isRequired }) {
  const type = typeText({ anyOf: choicesOf(field).filter(({ type }) => type !== 'null') });
  const preset = Array.isArray(field.default) ? JSON.stringify(field.default) : field.default;
  return [
    code(path.replace(/^policies\.\*\./, '')),
    type,
    isRequired ? 'required' : preset === undefined ? '' : code(preset),
    prose(field.description),
  ];
}

export function configPage(schema) {
  const keys = fieldsOf(schema).filter(({ path }) => !/\.tools\.(ask|deny)\[\]/.test(path));
  const sections = [...new Set(keys.map(sectionOf))];
  return page(
    'Config reference',
    'Every key of `stockade.yaml`. [Configuration](../configuration.md) explains the file, its units and the [schema for editors](../configuration.md#in-an-editor). In a key, `*` is a name of your choice and `[]` is an item of a list. A required key is needed only if the mapping that holds it is there. Files are found from the directory of the config.',
    contents(sections),
    sections.map((name) => [
      `## ${name}`,
      name === 'policies' && 'The keys after the first lie under `policies.<name>`.',
      table(['Key', 'Takes', 'Default', 'Meaning'], keys.filter((key) => sectionOf(key) === name).map(row)),
    ]),
  );
}
