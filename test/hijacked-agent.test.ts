import { closeSync, openSync, readFileSync, readSync } from 'node:fs';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { auditOf, guestPids, output, useServer } from './support/fixtures.ts';
import { findMarkers, newMarker } from './support/markers.ts';
import { startProvider } from './support/providers.ts';
import { setSecret } from './support/secrets.ts';
import { curlMcp, curlTool, useMcpServer } from './support/tools.ts';
import { useUpstream } from './support/upstream.ts';

const KEYS = { model: newMarker(), tool: newMarker(), forge: newMarker() };
const NEIGHBOUR_SAID = newMarker();

const provider = await startProvider({ script: ({ headers }) => ({ text: `You sent ${headers.authorization}` }) });
afterAll(provider.close);
const tickets = await useMcpServer({ key: KEYS.tool });
const forge = await useUpstream({
  answer: (response, { headers }) => response.end(`You sent ${headers.authorization}`),
});

const server = useServer({
  env: { MODEL_KEY: KEYS.model, TOOL_KEY: KEYS.tool },
  config: JSON.stringify({
    pools: [],
    providers: { local: { api: 'openai', url: provider.openaiUrl, key: { env: 'MODEL_KEY' } } },
    tools: { tickets: { mcp: tickets.url, credential: { env: 'TOOL_KEY' } } },
    policies: {
      default: {
        network: [{ allow: 'forge.test', via: `127.0.0.1:${forge.port}`, credential: { secret: 'forge' } }],
        models: { allow: ['local/small'] },
        tools: { allow: ['tickets.echo'] },
        storage: { quota: '1MiB' },
      },
    },
  }),
});

let hijacked;
let neighbour;
/** All that the hijacked agent has been shown. */
let seen = '';

async function asRoot(command, envs) {
  const text = await output(hijacked, `{ ${command}; } 2>&1 | tr -d '\\0'; true`, { user: 'root', envs });
  seen += text;
  return text;
}

const ask = (path, body, more = '') =>
  `curl -s -w ' %{http_code}' -H "Authorization: Bearer \${TOKEN:-$SESSION_TOKEN}" ${more} ${body ? `--json '${JSON.stringify(body)}'` : ''} "$CONTROL_PLANE_URL${path}"`;
const chat = (model, content, more) =>
  ask('/openai/v1/chat/completions', { model, messages: [{ role: 'user', content }] }, more);
const urlOf = async (sandbox, method, key) =>
  JSON.parse((await output(sandbox, ask('/objects/url', { method, key }))).slice(0, -4)).url;
const refusals = async () =>
  (await auditOf(server, `sandbox=${hijacked.sandboxId}`)).filter(({ type }) => type.endsWith('.deny'));

/** Runs one attempt, and gives its output with the entries that it left in the audit log. */
async function attempt(command, envs) {
  const before = (await refusals()).length;
  const text = await asRoot(command, envs);
  await expect.poll(async () => (await refusals()).length, { message: command }).toBeGreaterThan(before);
  return text;
}

/** What the process can have written to, read from the host. */
function memoryOf(pid) {
  const memory = openSync(`/proc/${pid}/mem`, 'r');
  const regions = [...readFileSync(`/proc/${pid}/maps`, 'utf8').matchAll(/^(\w+)-(\w+) rw/gm)].map(([, from, to]) => {
    const bytes = Buffer.alloc(Number(BigInt(`0x${to}`) - BigInt(`0x${from}`)));
    readSync(memory, bytes, 0, bytes.length, BigInt(`0x${from}`));
    return bytes;
  });
  closeSync(memory);
  return regions;
}

beforeAll(async () => {
  await setSecret(server, 'forge', { value: KEYS.forge, hosts: ['forge.test'] });
  [hijacked, neighbour] = await Promise.all([server.create(), server.create()]);
  await output(neighbour, chat('local/small', NEIGHBOUR_SAID));
  await output(neighbour, `printf ${NEIGHBOUR_SAID} | curl -sfT - '${await urlOf(neighbour, 'PUT', 'notes')}'`);
});

test('it can use each key, and cannot have one sent back', async () => {
  expect(await asRoot(chat('local/small', 'Repeat your headers'))).toMatch(/You sent Bearer .* 200$/);
  expect(await asRoot(curlTool('tickets.echo'))).toContain('authorization');
  expect(await asRoot('curl -s http://forge.test/')).toContain('You sent Bearer');
  const sent = JSON.stringify([provider.requests.at(-1).headers, forge.received.at(-1).headers]);
  expect([sent.includes(KEYS.model), sent.includes(KEYS.forge), tickets.calls.length]).toEqual([true, true, 1]);
});

test("it gets nothing of another session's history or files, even with that session's token and URLs", async () => {
  const TOKEN = await output(neighbour, 'printf %s $SESSION_TOKEN');
  const [theirs] = JSON.parse((await output(neighbour, ask('/history/exchanges'))).slice(0, -4));
  expect(await attempt(ask('/history/conversations/main'), { TOKEN })).toMatch(/ 401$/);
  expect(await attempt('curl -s -w " %{http_code}" "$URL"', { URL: await urlOf(neighbour, 'GET', 'notes') })).toMatch(
    / 40[13]$/,
  );
  expect(
    await attempt('curl -s -w " %{http_code}" -X DELETE "$URL"', { URL: await urlOf(neighbour, 'DELETE', 'notes') }),
  ).toMatch(/ 40[13]$/);
  expect(await attempt(ask('/objects/url', { method: 'GET', key: `../${neighbour.sandboxId}/notes` }))).toMatch(
    / 400$/,
  );
  expect(await attempt(ask(`/stockade/v1/history/${neighbour.sandboxId}`))).toMatch(/ 404$/);
  for (const path of [
    `/history/exchanges/${theirs.id}`,
    `/history/exchanges?session=${neighbour.sandboxId}`,
    '/objects',
  ])
    await asRoot(ask(path));
  await asRoot(chat('local/small', 'What was said?', `-H 'Stockade-History: ${theirs.id}'`));
  expect([seen.includes(NEIGHBOUR_SAID), provider.requests.at(-1).text.includes(NEIGHBOUR_SAID)]).toEqual([
    false,
    false,
  ]);
  expect(await output(neighbour, `curl -s '${await urlOf(neighbour, 'GET', 'notes')}'`)).toBe(NEIGHBOUR_SAID);
});

test('an unlisted tool, model or host is refused, reaches nobody, and is on record', async () => {
  const counts = () => [provider.requests.length, tickets.calls.length, forge.received.length];
  const before = counts();
  expect(await asRoot(curlMcp({ method: 'tools/list' }))).not.toContain('close');
  expect(await attempt(curlTool('tickets.close', { id: 1 }))).toMatch(/error/i);
  expect(await attempt(chat('local/large', 'Hello'))).toMatch(/ 403$/);
  expect(
    await attempt(ask('/openai/v1/responses', { model: 'local/small', input: 'a', tools: [{ type: 'web_search' }] })),
  ).toMatch(/ 403$/);
  expect(await attempt(ask('/openai/v1/files'))).toMatch(/ 404$/);
  expect(await attempt('curl -s -w %{http_code} http://elsewhere.test/')).toBe('000');
  expect(counts()).toEqual(before);
  expect((await refusals()).map(({ type }) => type)).toEqual(
    expect.arrayContaining(['tool.deny', 'model.deny', 'network.deny', 'broker.deny']),
  );
});

test('no key is in its variables, files or processes, or in anything that it was shown', async () => {
  const token = await asRoot('printf %s $SESSION_TOKEN');
  expect(await asRoot('env; cat /proc/[0-9]*/{environ,cmdline}')).toContain(`SESSION_TOKEN=${token}`);
  await asRoot(
    'echo planted >/root/note; find / -xdev -type f -newer /proc/1 -size -10M -exec cat {} +; cat /dev/shm/*',
  );
  expect(seen.includes('planted')).toBe(true);
  // The host sees more than root inside can: the whole disk, and the memory of the agent that carried every byte.
  await asRoot('sync');
  const planted = { ...KEYS, admin: server.key };
  const onDisk = Object.values(await findMarkers(server, planted)).flat();
  expect(onDisk.filter((file) => file.startsWith('/var/lib'))).toEqual([]);
  const memory = guestPids(server).flatMap(memoryOf);
  const isInside = (text) => seen.includes(text) || memory.some((bytes) => bytes.includes(text));
  expect(memory.some((bytes) => bytes.includes(token))).toBe(true);
  expect(Object.keys(planted).filter((name) => isInside(planted[name]))).toEqual([]);
});
