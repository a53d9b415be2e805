import { expect, test } from 'vitest';
import { auditOf, output } from '../support/fixtures.ts';
import { download, shell } from '../support/objects.ts';
import { useSandbox } from './shared-sandbox.ts';

export function brokerContract({ server, upstream }) {
  const shared = useSandbox(server, { policy: 'agent' });
  const chat = (model) =>
    `ask /openai/v1/chat/completions --json '{"model":"${model}","messages":[{"role":"user","content":"Hi"}]}'`;

  test("a model is called with a key that the sandbox has not got, and only if it is the policy's", async () => {
    expect(JSON.parse(await shell(shared(), chat('local/small'))).id).toBe('reply');
    expect(upstream.received.at(-1).headers.authorization).toBe('Bearer sk-made-up');
    expect(await output(shared(), 'env')).not.toContain('sk-made-up');
    expect(await shell(shared(), `${chat('local/large')} -o /dev/null -w '%{http_code}'`)).toBe('403');
    expect(await auditOf(server, `sandbox=${shared().sandboxId}`)).toContainEqual(
      expect.objectContaining({ type: expect.stringMatching(/\.deny$/) }),
    );
  });

  test('an object that is stored inside can be fetched outside', async () => {
    expect(await shell(shared(), 'echo result | code -T - "$(url PUT out)"')).toBe('200');
    expect(await (await download(server, shared().sandboxId, 'out')).text()).toBe('result\n');
  });
}
