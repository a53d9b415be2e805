import { once } from 'node:events';
import { type IncomingMessage, type RequestOptions, request } from 'node:http';
import { json } from 'node:stream/consumers';
import { SERVICE_PORTS } from '../../core/service-ports.ts';

/** Where Chromium itself listens. */
export const DEVTOOLS = { host: '127.0.0.1', port: SERVICE_PORTS.chromium };

export async function send(options: RequestOptions): Promise<IncomingMessage> {
  const [reply] = await once(request({ ...DEVTOOLS, ...options, agent: false }).end(), 'response');
  return reply;
}

/** It fails if Chromium is not up, or is on its way down. */
async function ask<T>(method: string, path: string): Promise<T> {
  return (await json(await send({ method, path }))) as T;
}

/** The path of the whole browser's WebSocket, which is new at each start. */
export async function browserPath(): Promise<string> {
  const { webSocketDebuggerUrl } = await ask<{ webSocketDebuggerUrl: string }>('GET', '/json/version');
  return new URL(webSocketDebuggerUrl).pathname;
}

export async function hasPage(): Promise<boolean> {
  return (await ask<{ type: string }[]>('GET', '/json/list')).some(({ type }) => type === 'page');
}

export async function openPage(): Promise<void> {
  await ask('PUT', '/json/new?about:blank');
}
