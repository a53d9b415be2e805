import { Client, StreamableHTTPClientTransport } from '@modelcontextprotocol/client';
import { StdioClientTransport } from '@modelcontextprotocol/client/stdio';
import { STOCKADE } from './server.ts';

export const STATELESS = '2026-07-28';

/** The official client, and `call`, which gives a result's text and images apart. */
async function hostOn(transport, version) {
  const versionNegotiation = { mode: version ? { pin: version } : 'legacy' };
  const client = new Client({ name: 'test', version: '1' }, { versionNegotiation });
  await client.connect(transport);
  const call = async (name, args = {}, options = {}) => {
    const { content, isError } = await client.callTool({ name, arguments: args }, options);
    const images = content.filter(({ type }) => type === 'image');
    return { text: content[0].text, images, isError };
  };
  return { client, transport, call, sh: (command, more) => call('run_command', { command, ...more }) };
}

export function overHttp(server, { query = '', key = server.key, version, headers } = {}) {
  const requestInit = { headers: { Authorization: `Bearer ${key}`, ...headers } };
  return hostOn(new StreamableHTTPClientTransport(new URL(`${server.url}/mcp?${query}`), { requestInit }), version);
}

export function overStdio(env, { args = [], version } = {}) {
  return hostOn(new StdioClientTransport({ command: STOCKADE, args: ['mcp', ...args], env }), version);
}

/** The id in the note that comes with a sandbox's first result. */
export const sandboxIn = ({ text }) => /started a new sandbox, (\w+)/.exec(text)[1];
