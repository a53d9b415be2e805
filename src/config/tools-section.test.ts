import { expect, test } from 'vitest';
import { redacted } from '../core/sensitive.ts';
import { parseConfig } from './load.ts';

const KEY = 'a-key-from-the-shell';
const toolsOf = (server) => parseConfig(`tools:\r\n  t: ${server}\r\n`, '/stockade.yaml', { KEY }).tools;
const http = (tool) => `{ http: { x: { description: d, ${tool} } } }`;
const ID = 'schema: { properties: { id: {} }, required: [id] }';

test.each([
  ['{ command: npx, args: [server] }', /:2: tools.t.command: a stdio server .* streamable HTTP/],
  ['{}', 'expected either "mcp"'],
  ['{ mcp: "http://mcp.test/" }', 'tools.t.mcp: anyone on the way can read http://'],
  ['{ mcp: "https://me:pw@mcp.test/" }', 'no login'],
  ['{ mcp: "https://mcp.test/", credential: { env: UNSET } }', 'expected that variable to hold'],
  ['{ mcp: "https://mcp.test/", credential: { env: KEY, secret: s } }', 'one of secret, file and env'],
  ['{ mcp: "https://mcp.test/", credential: { env: KEY, as: header, header: Host } }', 'routes or frames'],
  [http('url: "http://api.test/"'), 'tools.t.http.x.url: anyone on the way'],
  [http(`url: "https://{id}.api.test/", ${ID}`), 'expected a fixed host'],
  [http(`url: "https://api.test{id}", ${ID}`), 'expected a fixed host'],
  [http(`url: "https://api.test/?{id}=1", ${ID}`), 'cannot be the name of a parameter'],
  [http(`url: "https://api.test/?id=1", ${ID}`), 'would override the parameter'],
  [http('url: "https://api.test/{id}"'), '{id} is not among the "properties"'],
  [http('url: "https://api.test/{id}", schema: { properties: { id: {} } }'), 'under "required"'],
  [http(`url: "https://api.test/", method: post, body: { a: 1 }, ${ID}`), 'id is used nowhere'],
  [http('url: "https://api.test/", body: { a: 1 }'), 'a GET has no body'],
  [http('url: "https://api.test/", headers: { authorization: x }'), 'belongs under "credential"'],
  [http('url: "https://api.test/", schema: { $ref: "https://api.test/s" }'), '$ref to another document'],
])('%s is refused', (server, problem) => expect(() => toolsOf(server)).toThrow(problem));

test('a credential, and the URL of an MCP server, are kept out of the record of the config', () => {
  const tools = toolsOf('{ mcp: "https://mcp.test/?key=in-the-url", credential: { env: KEY, as: Bearer } }');
  expect(tools[0].credential.value.sensitive).toBe(KEY);
  expect(JSON.stringify(redacted(tools))).not.toMatch(/from-the-shell|in-the-url/);
});
