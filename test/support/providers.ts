import { once } from 'node:events';
import { createServer } from 'node:http';
import { buffer } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';

/**
 * A scripted provider on loopback that speaks OpenAI's and Anthropic's APIs. A turn says what the model does:
 *   text, toolCalls: [{ name, input, id? }] (a string as `input` is a call of one of OpenAI's custom tools)
 *   usage: { input, output, cached, cacheWrite }, where `input` leaves the other two out; or null, to report none
 *   status, message, headers: an error instead
 *   pause: ms, or a function to await, between the text and the tool calls
 *   cut: 'reset' or 'end', to stop there, with the connection broken or with the body ended
 *   raw(response): writes the reply itself
 */
export async function startProvider({
  script = () => ({ text: 'Hello' }),
  models = ['small', 'large'],
  keep = true,
} = {}) {
  let count = 0;
  const provider = {
    /** Each { method, path, query, headers, text, body, api, closed }. `closed` gives whether the reply was whole. */
    requests: [],
    /** Turns that are played, in order, before `script` is asked. */
    queue: [],
    script,
    connections: 0,
    say: (...turns) => void provider.queue.push(...turns),
  };
  const server = createServer({ keepAliveTimeout: 60_000 }, async (request, response) => {
    const text = (await buffer(request).catch(() => '')).toString();
    const [path, query = ''] = request.url.split('?');
    const { method, headers } = request;
    const api = APIS[path.replace(/^.*?\/v1\//, '')];
    const closed = new Promise((resolve) => response.once('close', () => resolve(response.writableFinished)));
    const seen = { method, path, query, headers, text, body: text ? JSON.parse(text) : {}, api: api?.name, closed };
    if (keep) provider.requests.push(seen);
    const isAnthropic = 'anthropic-version' in headers;
    if (path.endsWith('/models')) return json(response, 200, modelList(models, isAnthropic));
    if (path.endsWith('/count_tokens')) return json(response, 200, { input_tokens: Math.ceil(text.length / 4) });
    const turn = api ? (provider.queue.shift() ?? (await provider.script(seen))) : { status: 404 };
    if (turn.raw) return turn.raw(response);
    if (turn.status) return json(response, turn.status, errorOf(turn, isAnthropic), turn.headers);
    const id = String(++count).padStart(8, '0');
    const toolCalls = (turn.toolCalls ?? []).map((call, index) => ({ id: `call_${id}_${index}`, ...call }));
    const usage = turn.usage === null ? null : { input: 10, output: 5, cached: 0, cacheWrite: 0, ...turn.usage };
    await play(response, api, seen.body, { ...turn, id, toolCalls, usage });
  });
  server.on('connection', () => provider.connections++);
  await once(server.listen({ port: 0, host: '127.0.0.1', backlog: 2048 }), 'listening');
  const { port } = server.address();
  const url = `http://127.0.0.1:${port}`;
  const close = () => new Promise((resolve) => server.close(resolve).closeAllConnections());
  return Object.assign(provider, { port, url, openaiUrl: `${url}/v1`, anthropicUrl: url, close });
}

const PAUSE = Symbol('pause');

async function play(response, api, body, turn) {
  const pause = () => (typeof turn.pause === 'function' ? turn.pause() : turn.pause && sleep(turn.pause));
  if (!body.stream) {
    await pause();
    return turn.cut ? response.destroy() : json(response, 200, api.whole(body, turn), turn.headers);
  }
  response.writeHead(200, { 'Content-Type': 'text/event-stream; charset=utf-8', ...turn.headers });
  let written;
  for (const event of api.events(body, turn)) {
    if (event === PAUSE) {
      await pause();
      if (turn.cut) return written.then(() => (turn.cut === 'end' ? response.end() : response.destroy()));
      continue;
    }
    const data = typeof event === 'string' ? event : JSON.stringify(event);
    const frame = `${event.type ? `event: ${event.type}\n` : ''}data: ${data}\n\n`;
    written = new Promise((resolve) => response.write(frame, resolve));
  }
  response.end();
}

function json(response, status, body, headers) {
  response.writeHead(status, { 'Content-Type': 'application/json', ...headers }).end(JSON.stringify(body));
}

function errorOf({ status, message = `Scripted error ${status}` }, isAnthropic) {
  const type = { 401: 'authentication_error', 429: 'rate_limit_error', 529: 'overloaded_error' }[status];
  if (isAnthropic) return { type: 'error', error: { type: type ?? 'invalid_request_error', message } };
  return { error: { message, type: 'invalid_request_error', param: null, code: null } };
}

function modelList(ids, isAnthropic) {
  if (!isAnthropic)
    return { object: 'list', data: ids.map((id) => ({ id, object: 'model', created: 1, owned_by: 'mock' })) };
  const data = ids.map((id) => ({ type: 'model', id, display_name: id, created_at: '2026-01-01T00:00:00Z' }));
  return { data, has_more: false, first_id: ids[0], last_id: ids.at(-1) };
}

const pieces = (text = '', size = 4) => text.match(new RegExp(`[^]{1,${size}}`, 'gu')) ?? [];
const argumentsOf = ({ input = {} }) => (typeof input === 'string' ? input : JSON.stringify(input));

const chat = {
  name: 'chat',
  usage: ({ input, output, cached }) => ({
    prompt_tokens: input + cached,
    completion_tokens: output,
    total_tokens: input + cached + output,
    prompt_tokens_details: { cached_tokens: cached },
  }),
  call: (call) => ({ id: call.id, type: 'function', function: { name: call.name, arguments: argumentsOf(call) } }),
  head: ({ model }, { id }, object) => ({ id: `chatcmpl-${id}`, object, created: 1, model }),
  finish: ({ toolCalls }) => (toolCalls.length > 0 ? 'tool_calls' : 'stop'),
  whole(body, turn) {
    const message = { role: 'assistant', content: turn.text ?? null, refusal: null };
    if (turn.toolCalls.length > 0) message.tool_calls = turn.toolCalls.map(chat.call);
    const choices = [{ index: 0, message, logprobs: null, finish_reason: chat.finish(turn) }];
    return {
      ...chat.head(body, turn, 'chat.completion'),
      choices,
      ...(turn.usage && { usage: chat.usage(turn.usage) }),
    };
  },
  *events(body, turn) {
    const hasUsage = body.stream_options?.include_usage && turn.usage;
    const head = chat.head(body, turn, 'chat.completion.chunk');
    const chunk = (delta, finish_reason = null) => ({
      ...head,
      choices: [{ index: 0, delta, logprobs: null, finish_reason }],
      ...(hasUsage && { usage: null }),
    });
    yield chunk({ role: 'assistant', content: '', refusal: null });
    for (const content of pieces(turn.text)) yield chunk({ content });
    yield PAUSE;
    for (const [index, call] of turn.toolCalls.entries()) {
      yield chunk({ tool_calls: [{ index, ...chat.call({ ...call, input: '' }) }] });
      for (const piece of pieces(argumentsOf(call), 200))
        yield chunk({ tool_calls: [{ index, function: { arguments: piece } }] });
    }
    yield chunk({}, chat.finish(turn));
    if (hasUsage) yield { ...head, choices: [], usage: chat.usage(turn.usage) };
    yield '[DONE]';
  },
};

const responses = {
  name: 'responses',
  whole({ model }, { id, text, toolCalls, usage }) {
    const content = [{ type: 'output_text', text, annotations: [] }];
    const message = { id: `msg_${id}`, type: 'message', status: 'completed', role: 'assistant', content };
    const calls = toolCalls.map((call, index) => ({
      id: `fc_${id}_${index}`,
      status: 'completed',
      call_id: call.id,
      name: call.name,
      ...(typeof call.input === 'string'
        ? { type: 'custom_tool_call', input: call.input }
        : { type: 'function_call', arguments: argumentsOf(call) }),
    }));
    return {
      id: `resp_${id}`,
      object: 'response',
      created_at: 1,
      status: 'completed',
      error: null,
      incomplete_details: null,
      model,
      output: [...(text ? [message] : []), ...calls],
      usage: usage && {
        input_tokens: usage.input + usage.cached,
        input_tokens_details: { cached_tokens: usage.cached },
        output_tokens: usage.output,
        output_tokens_details: { reasoning_tokens: 0 },
        total_tokens: usage.input + usage.cached + usage.output,
      },
    };
  },
  *events(body, turn) {
    let sequence = 0;
    const event = (type, rest) => ({ type: `response.${type}`, sequence_number: sequence++, ...rest });
    const response = responses.whole(body, turn);
    const begun = { ...response, status: 'in_progress', output: [], usage: null };
    yield event('created', { response: begun });
    yield event('in_progress', { response: begun });
    if (!turn.text) yield PAUSE;
    for (const [output_index, item] of response.output.entries()) {
      const at = { item_id: item.id, output_index };
      const added = (empty) =>
        event('output_item.added', { output_index, item: { ...item, status: 'in_progress', ...empty } });
      if (item.type === 'message') {
        const [part] = item.content;
        yield added({ content: [] });
        yield event('content_part.added', { ...at, content_index: 0, part: { ...part, text: '' } });
        for (const delta of pieces(part.text))
          yield event('output_text.delta', { ...at, content_index: 0, delta, logprobs: [] });
        yield event('output_text.done', { ...at, content_index: 0, text: part.text, logprobs: [] });
        yield event('content_part.done', { ...at, content_index: 0, part });
      } else {
        const key = 'input' in item ? 'input' : 'arguments';
        yield added({ [key]: '' });
        for (const delta of pieces(item[key], 200)) yield event(`${item.type}_${key}.delta`, { ...at, delta });
        yield event(`${item.type}_${key}.done`, { ...at, name: item.name, [key]: item[key] });
      }
      yield event('output_item.done', { output_index, item });
      if (item.type === 'message') yield PAUSE;
    }
    yield event('completed', { response });
  },
};

const messages = {
  name: 'messages',
  whole: ({ model }, { id, text, toolCalls, usage }) => ({
    id: `msg_${id}`,
    type: 'message',
    role: 'assistant',
    model,
    content: [
      ...(text ? [{ type: 'text', text }] : []),
      ...toolCalls.map(({ id, name, input = {} }) => ({ type: 'tool_use', id, name, input })),
    ],
    stop_reason: toolCalls.length > 0 ? 'tool_use' : 'end_turn',
    stop_sequence: null,
    usage: usage
      ? {
          input_tokens: usage.input,
          cache_creation_input_tokens: usage.cacheWrite,
          cache_read_input_tokens: usage.cached,
          output_tokens: usage.output,
        }
      : {},
  }),
  *events(body, turn) {
    const { content, stop_reason, usage, ...message } = messages.whole(body, turn);
    const first = turn.usage ? { ...usage, output_tokens: 1 } : {};
    yield { type: 'message_start', message: { ...message, content: [], stop_reason: null, usage: first } };
    yield { type: 'ping' };
    if (!turn.text) yield PAUSE;
    for (const [index, block] of content.entries()) {
      const isText = block.type === 'text';
      yield {
        type: 'content_block_start',
        index,
        content_block: { ...block, ...(isText ? { text: '' } : { input: {} }) },
      };
      const deltas = isText
        ? pieces(block.text).map((text) => ({ type: 'text_delta', text }))
        : pieces(argumentsOf(block), 200).map((partial_json) => ({ type: 'input_json_delta', partial_json }));
      for (const delta of deltas) yield { type: 'content_block_delta', index, delta };
      yield { type: 'content_block_stop', index };
      if (isText) yield PAUSE;
    }
    yield {
      type: 'message_delta',
      delta: { stop_reason, stop_sequence: null },
      usage: { output_tokens: usage.output_tokens },
    };
    yield { type: 'message_stop' };
  },
};

const embeddings = {
  name: 'embeddings',
  whole({ model, input, encoding_format }, { usage }) {
    const vector = [0.5, -0.25, 1];
    const embedding =
      encoding_format === 'base64' ? Buffer.from(new Float32Array(vector).buffer).toString('base64') : vector;
    const data = [input].flat().map((_, index) => ({ object: 'embedding', index, embedding }));
    return {
      object: 'list',
      data,
      model,
      ...(usage && { usage: { prompt_tokens: usage.input, total_tokens: usage.input } }),
    };
  },
};

const APIS = { 'chat/completions': chat, responses, messages, embeddings };
