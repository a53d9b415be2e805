import { once } from 'node:events';
import { createServer, type ServerResponse } from 'node:http';
import type { AddressInfo } from 'node:net';
import { buffer } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Defer } from '../scope.ts';

const frame = (delta: object, more?: object): string =>
  `data: ${JSON.stringify({ id: 'chatcmpl-1', object: 'chat.completion.chunk', choices: [{ index: 0, ...delta }], ...more })}\n\n`;
const TOKEN = { delta: { content: 'word' } };
const END = `${frame({ delta: {}, finish_reason: 'stop' }, { usage: { prompt_tokens: 10, completion_tokens: 5 } })}data: [DONE]\n\n`;

/**
 * Streams chat completions. The model `instant` gives one token and `paced` five, 2 ms apart. One named by a number
 * gives that many, once `crowd` such streams are open.
 */
export async function startProvider(crowd: number, defer: Defer): Promise<number> {
  const waiting: ServerResponse[] = [];
  const server = createServer({ keepAliveTimeout: 60_000 }, async (request, response) => {
    const model = /"model": ?"(\w+)"/.exec((await buffer(request)).toString('latin1', 0, 100))?.[1];
    response.writeHead(200, { 'Content-Type': 'text/event-stream' });
    if (model === 'instant') return void response.end(frame(TOKEN) + END);
    if (model === 'paced') {
      for (let token = 0; token < 5; token++) {
        response.write(frame(TOKEN, token > 0 ? { sent: String(process.hrtime.bigint()) } : {}));
        await sleep(2);
      }
      return void response.end(END);
    }
    if (waiting.push(response) < crowd) return;
    const streams = waiting.splice(0);
    for (let token = 0; token < Number(model); token++) {
      for (const stream of streams) stream.write(frame(TOKEN));
      await sleep(20);
    }
    for (const stream of streams) stream.end(END);
  });
  defer(() => server.close().closeAllConnections());
  await once(server.listen({ port: 0, host: '127.0.0.1', backlog: 1024 }), 'listening');
  return (server.address() as AddressInfo).port;
}
