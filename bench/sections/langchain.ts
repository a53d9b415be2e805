import { execFileSync } from 'node:child_process';
import { resolve } from 'node:path';
import { TRUE } from '../image.ts';
import { compareMedians, interleave, timed } from '../sampling.ts';
import type { Section } from '../section.ts';
import { runChecked } from '../side.ts';
import { Stockade } from '../stockade.ts';

const MAX_ADDED_MS = 3;
const ECOSYSTEM = resolve(import.meta.dirname, '../../test/heavy/ecosystem');

export const langchain: Section = {
  name: 'langchain',
  summary: "a command through the LangChain tool, against the same through E2B's SDK",
  needs: [],
  prepare: () => void execFileSync(`${ECOSYSTEM}/install`, { stdio: 'inherit' }),
  async measure({ scale, signal }, defer) {
    const stockade = await Stockade.start(0, signal, defer);
    const box = await stockade.create();
    const { sandboxTools } = await import(`${ECOSYSTEM}/node_modules/stockade/dist/langchain.mjs`);
    const tools = sandboxTools({ url: stockade.sdk.apiUrl, key: stockade.sdk.apiKey, tools: ['run_command'] });
    defer(() => tools.close());
    const call = { type: 'tool_call', id: '1', name: 'run_command', args: { command: TRUE.text } };
    const { sdk, tool } = await interleave(
      { rounds: scale(500, 10), warmUps: scale(300, 2), signal },
      {
        sdk: () => runChecked(box, TRUE),
        tool: () =>
          timed(async () => {
            const { status, content } = await tools[0].invoke(call);
            if (status !== 'success') throw new Error(`The call failed: ${content}`);
          }),
      },
    );
    const row = compareMedians('`true` through the LangChain tool', tool, "E2B's SDK", sdk);
    return [{ ...row, target: { maxAdded: MAX_ADDED_MS } }];
  },
};
