import { spawn } from 'node:child_process';
import Anthropic from '@anthropic-ai/sdk';
import OpenAI from 'openai';
import { output } from './fixtures.ts';
import { STOCKADE, until } from './server.ts';

const RELAY = `
import socket, threading
def copy(source, sink):
  try:
    while data := source.recv(65536): sink.sendall(data)
    sink.shutdown(socket.SHUT_WR)
  except OSError:
    sink.close()
server = socket.create_server(("127.0.0.1", 8400))
open("/tmp/relaying", "w")
while True:
  near = server.accept()[0]
  far = socket.create_connection(("stockade.internal", 80))
  for pair in (near, far), (far, near):
    pair[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    threading.Thread(target=copy, args=pair).start()
`;

/** The real clients, in this process. Their bytes go into the sandbox, and from there to the broker. */
export async function clientsIn(server, sandbox) {
  await sandbox.commands.run('python -c "$RELAY"', { envs: { RELAY }, background: true, timeoutMs: 0 });
  const env = { PATH: process.env.PATH, ...server.env };
  const child = spawn(STOCKADE, ['forward', sandbox.sandboxId, '0:8400'], { env });
  let said = '';
  for (const stream of [child.stdout, child.stderr]) stream.on('data', (piece) => (said += piece));
  const apiKey = await output(sandbox, 'until [ -e /tmp/relaying ]; do sleep 0.02; done; printf %s $SESSION_TOKEN');
  const url = `http://${await until(() => /127\.0\.0\.1:\d+(?= ->)/.exec(said)?.[0], 'the forwarded port')}`;
  const clients = {
    url,
    apiKey,
    sandbox,
    /** How many requests the two have made, with their retries. */
    sent: 0,
    /** `body` is sent as JSON, unless it is a string or bytes. */
    async post(path, body, headers) {
      const isRaw = typeof body === 'string' || Buffer.isBuffer(body);
      const init = { method: 'POST', headers: { 'X-API-Key': apiKey, ...headers } };
      const response = await fetch(url + path, { ...init, body: isRaw ? body : JSON.stringify(body) });
      return { status: response.status, headers: response.headers, text: await response.text() };
    },
    close: () => void child.kill(),
  };
  const counting = (...request) => {
    clients.sent++;
    return fetch(...request);
  };
  return Object.assign(clients, {
    openai: new OpenAI({ apiKey, baseURL: `${url}/openai/v1`, fetch: counting }),
    anthropic: new Anthropic({ apiKey, baseURL: `${url}/anthropic`, fetch: counting }),
  });
}

const messages = [{ role: 'user', content: 'Go' }];

/** Each streams one turn through a real client, and gives the arguments of the tool call that it assembled. */
export const STREAMED_CALLS = {
  async chat({ openai }, model) {
    const { choices } = await openai.chat.completions.stream({ model, messages }).finalChatCompletion();
    return JSON.parse(choices[0].message.tool_calls[0].function.arguments);
  },
  async responses({ openai }, model) {
    return JSON.parse((await openai.responses.stream({ model, input: 'Go' }).finalResponse()).output.at(-1).arguments);
  },
  async messages({ anthropic }, model) {
    return (await anthropic.messages.stream({ model, messages, max_tokens: 99 }).finalMessage()).content.at(-1).input;
  },
};
