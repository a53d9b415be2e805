import { spawnSync } from 'node:child_process';
import { ifStatus, listObjects, mcp, transfer } from './broker.mjs';

function strings(...names) {
  const properties = Object.fromEntries(names.map((name) => [name, { type: 'string' }]));
  return { type: 'object', properties, required: names };
}

const shell = {
  name: 'shell',
  description: 'Runs a shell command in the working directory, for at most two minutes',
  parameters: strings('command'),
  run({ command }) {
    const { stdout, stderr, status, error } = spawnSync('bash', ['-c', command], {
      encoding: 'utf8',
      timeout: 120_000,
    });
    return `Exit status: ${error?.message ?? status}\n${stdout}${stderr}`;
  },
};

const storage = [
  {
    name: 'list_objects',
    description: 'Lists the inputs that the user gave, and the results so far',
    parameters: strings(),
    run: async () => JSON.stringify(await listObjects()),
  },
  {
    name: 'read_object',
    description: 'Reads one of those',
    parameters: strings('key'),
    run: ({ key }) => transfer('GET', key),
  },
  {
    name: 'write_object',
    description: 'Stores a result for the user',
    parameters: strings('key', 'text'),
    run: ({ key, text }) => transfer('PUT', key, text),
  },
];

function remote({ name, description, inputSchema }) {
  const run = async (input) => {
    const { content } = await mcp('tools/call', { name, arguments: input });
    return content.map(({ text, type }) => text ?? `(${type})`).join('\n');
  };
  return { name, description, parameters: inputSchema, run };
}

/** A shell, and whatever the policy grants. */
export async function findTools() {
  const hasStorage = await listObjects().then(() => true, ifStatus(403, false));
  const { tools } = await mcp('tools/list').catch(ifStatus(403, { tools: [] }));
  return [shell, ...(hasStorage ? storage : []), ...tools.map(remote)];
}
