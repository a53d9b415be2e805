import { Client, StreamableHTTPClientTransport, type Transport } from '@modelcontextprotocol/client';
import { StdioClientTransport } from '@modelcontextprotocol/client/stdio';
import { STOCKADE } from '#test-server';
import { TRUE } from '../image.ts';
import type { Row } from '../report.ts';
import { compareMedians, interleave, type Sampler, timed } from '../sampling.ts';
import type { Defer } from '../scope.ts';
import type { Section } from '../section.ts';
import { runChecked } from '../side.ts';
import { Stockade } from '../stockade.ts';

const MAX_ADDED_MS = 3;

async function callsOver(transport: Transport, mode: 'legacy' | 'auto', defer: Defer): Promise<Sampler> {
  const client = new Client({ name: 'bench', version: '1' }, { versionNegotiation: { mode } });
  await client.connect(transport);
  defer(() => client.close());
  return () =>
    timed(async () => {
      const { isError, content } = await client.callTool({ name: 'run_command', arguments: { command: TRUE.text } });
      if (isError) throw new Error(`The call failed: ${JSON.stringify(content)}`);
    });
}

export const mcp: Section = {
  name: 'mcp',
  summary: "a command through the official MCP client, against the same through E2B's SDK",
  needs: [],
  async measure({ scale, signal }, defer) {
    const stockade = await Stockade.start(0, signal, defer);
    const box = await stockade.create();
    const { apiUrl = '', apiKey = '' } = stockade.sdk;
    const requestInit = { headers: { Authorization: `Bearer ${apiKey}` } };
    const http = (): Transport => new StreamableHTTPClientTransport(new URL(`${apiUrl}/mcp`), { requestInit });
    const env = { HOME: stockade.home, STOCKADE_API_URL: apiUrl, STOCKADE_API_KEY: apiKey };
    const stdio = new StdioClientTransport({ command: STOCKADE, args: ['mcp'], env });
    const { sdk, ...ways } = await interleave(
      { rounds: scale(500, 10), warmUps: scale(300, 2), signal },
      {
        sdk: () => runChecked(box, TRUE),
        stdio: await callsOver(stdio, 'legacy', defer),
        'HTTP, with a session': await callsOver(http(), 'legacy', defer),
        'HTTP, stateless': await callsOver(http(), 'auto', defer),
      },
    );
    return Object.entries(ways).map(
      ([way, samples]): Row => ({
        ...compareMedians(`\`true\` through MCP over ${way}`, samples, "E2B's SDK", sdk),
        target: { maxAdded: MAX_ADDED_MS },
      }),
    );
  },
};
