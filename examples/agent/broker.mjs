// All that the agent knows of the world outside its sandbox.
const { CONTROL_PLANE_URL, SESSION_TOKEN } = process.env;
if (!CONTROL_PLANE_URL) throw new Error('Run this with "stockade agent run". See docs/own-agent.md.');

async function checked(response) {
  if (response.ok) return response;
  const { error, message = error?.message } = await response.json().catch(() => ({}));
  throw Object.assign(new Error(`${response.status} ${message}`), { status: response.status });
}

/** A GET, or with a body a POST. It tries again if the broker or the provider is busy. */
async function send(path, body, headers) {
  for (let attempt = 1; ; attempt++) {
    const response = await fetch(CONTROL_PLANE_URL + path, {
      method: body ? 'POST' : 'GET',
      headers: { Authorization: `Bearer ${SESSION_TOKEN}`, 'Content-Type': 'application/json', ...headers },
      body: JSON.stringify(body),
    });
    if (attempt === 4 || (response.status !== 429 && response.status < 500)) return checked(response);
    await response.body?.cancel();
    await new Promise((resolve) =>
      setTimeout(resolve, 1000 * (Number(response.headers.get('retry-after')) || attempt)),
    );
  }
}

const json = async (...request) => (await send(...request)).json();

/** For `catch`: gives `value` in place of a failure with this status. */
export const ifStatus = (status, value) => (error) => (error.status === status ? value : Promise.reject(error));

/** `messages` are only the new ones. The broker supplies the earlier turns. */
export async function askModel(request) {
  return (await json('/openai/v1/chat/completions', request, { 'Stockade-History': 'latest' })).choices[0].message;
}

/** The last thing that the model said in this session, in whichever sandbox. */
export async function lastReply() {
  const conversations = await json('/history/conversations');
  if (!conversations.some(({ conversation }) => conversation === 'main')) return undefined;
  return (await json('/history/conversations/main')).request.messages.at(-1);
}

export const budget = () => json('/budget');
export const listObjects = async () => (await json('/objects')).objects.map(({ key }) => key);

/** The URL is its own authority, and needs no token. */
export async function transfer(method, key, body) {
  const { url } = await json('/objects/url', { key, method });
  return (await checked(await fetch(url, { method, body }))).text();
}

/** The broker's MCP endpoint keeps no state, so each request stands alone. Its reply is a stream of events. */
export async function mcp(method, params) {
  const accept = { Accept: 'application/json, text/event-stream' };
  const events = await (await send('/mcp', { jsonrpc: '2.0', id: 1, method, params }, accept)).text();
  const messages = [...events.matchAll(/^data: ?(.+)$/gm)].map(([, data]) => JSON.parse(data));
  const { result, error } = messages.find(({ id }) => id === 1) ?? { error: { message: 'The reply was cut' } };
  if (error) throw new Error(error.message);
  return result;
}
