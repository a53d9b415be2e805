import { isDeepStrictEqual } from 'node:util';
import { Ajv } from 'ajv';
import { expect, test } from 'vitest';
import { parse } from 'yaml';
import { fieldsOf } from '../scripts/references/json-schema-text.js';
import { references } from '../scripts/references/references.js';
import { blocksIn, filesIn, read } from './support/manual.ts';
import { asWholeConfig, loader, problemsOf } from './support/manual-configs.ts';
import { run, STOCKADE } from './support/server.ts';

const schema = JSON.parse(read('docs/reference/stockade.schema.json'));
const ajv = new Ajv({ strict: false, inlineRefs: false, code: { optimize: false } });
const fits = ajv.compile(schema);

test('the generated references are up to date', async () => {
  const stale = Object.entries(await references()).flatMap(([path, text]) => (read(path) === text ? [] : path));
  expect(stale, 'Run "npm run docs", and commit what it changes').toEqual([]);
});

test('"stockade schema" prints the schema', async () => {
  expect(JSON.parse((await run(STOCKADE, ['schema'])).stdout)).toEqual(schema);
});

test('each config in the manual and the examples loads, and fits the schema', () => {
  const files = [...filesIn('examples', /\.yaml$/), ...filesIn('deploy', /stockade\.yaml$/)];
  const examples = [...blocksIn('yaml', 'yml'), ...files.map((at) => ({ at, text: read(at) }))];
  expect(examples.length).toBeGreaterThan(30);
  const problems = examples.flatMap(({ at, text }) => {
    try {
      const config = asWholeConfig(parse(text));
      const found = problemsOf(config);
      if (found.length === 0 && !fits(config))
        found.push(`it loads, but scripts/references/editor-schema.js refuses it: ${ajv.errorsText(fits.errors)}`);
      return found.map((problem) => `${at}: ${problem}`);
    } catch ({ message }) {
      return `${at}: ${message}`;
    }
  });
  expect(problems, 'Correct these. If a block is not Stockade\'s, open it with "```yaml no-run"').toEqual([]);
});

test.each([
  ['', true],
  ['policies: { a: }\nhost:\npools:', true],
  ['storage: { caches: never }\nserve: { behindProxy: 10.0.0.0/8 }', true],
  ['policies: { a: { network: [{ allow: a.test, ports: [22, 80-90] }], tools: [] } }', true],
  [
    'policies: { a: { tools: { ask: [a.b, { tool: a.c, where: { x: 1, y: [1], z: { oneOf: b, like: b } } }] } } }',
    true,
  ],
  ['polices: {}', false],
  ['policies: { a: { limits: { memroy: 1GiB } } }', false],
  ['policies: { a: { network: [{ allow: a.test, method: [GET] }] } }', false],
  ['policies: { a: { tools: { deny: [{ tool: a.b, were: { x: 1 } }] } } }', false],
  ['policies: { a: { limits: { memory: "512" } } }', false],
  ['policies: { a: { tier: docker } }', false],
  ['pools: [{ template: base }]', false],
  ['host: { maxSandboxes: 0 }', false],
])('the schema and the loader agree on %j', (text, isValid) => {
  expect([fits(parse(text)), problemsOf(parse(text)).length === 0]).toEqual([isValid, isValid]);
});

/** It has every mapping that holds a key with a default, and sets none of those. */
const SPARSE = parse(`
policies: { a: { network: [{ allow: a.test, credential: { secret: a } }], volumes: [{ allow: a }], models: { allow: [a/b] } } }
audit: { sink: { url: "https://a.test" } }
webhooks: [{ url: "https://a.test", secretFile: a.secret }]
telemetry: { traces: { url: "https://a.test" } }
images: { hosts: { a.test: {} } }
volumes: { host: { a: { path: /a, projects: [a] } } }
coldStorage: { s3: { url: "https://a.test" } }
objects: { s3: { url: "https://a.test" } }
cluster: { databaseUrlFile: database, s3: { url: "https://a.test" }, ca: { certificateFile: ca.crt, keyFile: ca.key } }
providers: { openai: {} }
tools: { a: { mcp: "https://a.test", credential: { secret: a } }, b: { http: { a: { description: a, url: "https://a.test" } } } }
`);

function withValue(node, [step, ...rest], value) {
  if (step === undefined) return value;
  if (step === '[]') return (node ?? [{ size: 4 }]).map((item) => withValue(item, rest, value));
  const key = step === '*' ? Object.keys(node).find((name) => rest[0] !== 'http' || node[name].http) : step;
  return { ...node, [key]: withValue(node?.[key], rest, value) };
}

test('writing out a default that the reference states changes nothing', () => {
  const stated = fieldsOf(schema).filter(({ field }) => 'default' in field);
  expect(stated.length).toBeGreaterThan(50);
  const implied = loader.parse(SPARSE);
  const wrong = stated.filter(({ path, field }) => {
    const { data } = loader.safeParse(withValue(SPARSE, path.match(/\[\]|[\w*]+/g), field.default));
    return !isDeepStrictEqual(data, implied);
  });
  expect(
    wrong.map(({ path }) => path),
    'Correct src/config/key-descriptions.ts, and run "npm run docs"',
  ).toEqual([]);
});
