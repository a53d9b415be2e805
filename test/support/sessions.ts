import { onTestFinished } from 'vitest';
import { Stockade } from '../../src/client/index.ts';
import { until } from './server.ts';

export const clientOf = (server, key = server.key) => new Stockade({ url: server.url, key });

export const sh = (script) => ['sh', '-c', script];

/** A session for one test. */
export async function sessionOn(server, request, key) {
  const session = await clientOf(server, key).sessions.create(request);
  const { sessions } = clientOf(server);
  onTestFinished(() =>
    sessions
      .stop(session.id)
      .then(() => sessions.remove(session.id))
      .catch(() => {}),
  );
  return session;
}

export async function logOf(server, { id }, options) {
  const log = { stdout: '', stderr: '', notices: [] };
  for await (const item of clientOf(server).sessions.output(id, options)) {
    if (item.bytes) log[item.type] += item.bytes;
    else if (item.notice) log.notices.push(item.notice);
  }
  return log;
}

export const untilPrinted = (server, session, text) =>
  until(async () => {
    const { stdout } = await logOf(server, session);
    return stdout.includes(text) && stdout;
  }, `"${text}"`);

export const newKey = async (server, body) =>
  (await server.api('POST', '/stockade/v1/keys', { body: { name: 'test', role: 'runner', ...body } })).body;
