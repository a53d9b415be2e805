import { EventEmitter } from 'node:events';
import { readFileSync } from 'node:fs';
import { buffer } from 'node:stream/consumers';
import fc from 'fast-check';
import { expect, onTestFinished, test } from 'vitest';
import { scratchDirectory } from '../../../test/support/scratch.ts';
import { newValue } from '../../../test/support/secrets.ts';
import { openStore } from '../../store/store.ts';
import { exported } from './export.ts';
import { History } from './history.ts';
import { exchangeOf } from './views.ts';

const OWNER = { project: 'default', session: 'one' };

async function newHistory() {
  const stateDir = scratchDirectory();
  const store = await openStore(`${stateDir}/db`);
  onTestFinished(() => store.close());
  const history = new History({
    ...{ store, stateDir, audit: { recordDurably() {} }, storage: { requireRoom() {} } },
    config: { current: { history: { maxBytes: 2 ** 30 }, host: { reserve: { diskBytes: 0 } } } },
    secrets: { seal: (text) => text, unseal: (text) => text },
    log: (_, error) => expect.unreachable(error.stack),
  });
  const sandbox = { record: { id: 'sandbox' } };
  const callOf = (headers = {}, session = OWNER.session) => ({
    ...{ project: OWNER.project, session: { id: session }, policy: { name: 'agent' }, sandbox },
    ...{ request: { headers }, response: new EventEmitter(), signal: new AbortController().signal },
  });
  /** Gives the bytes that it took. */
  async function record(request, reply, session = OWNER.session) {
    const owner = { ...OWNER, session };
    const before = history.shelves.find(owner)?.bytes ?? 0;
    history.record(callOf({}, session), { api: 'messages', model: 'm', outcome: 'complete', request, reply });
    await history.journalOf(owner);
    return history.shelves.find(owner).bytes - before;
  }
  const files = () => Buffer.concat(['db', 'db-wal'].map((name) => readFileSync(`${stateDir}/${name}`)));
  return { history, store, sandbox, callOf, record, files };
}

const text = (length) => Array.from({ length: length / 34 }, newValue).join('');
const turn = (role, length = 2000) => ({ role, content: text(length) });
const marked = ({ role, content }) => ({
  role,
  content: [{ type: 'text', text: content, cache_control: { type: 'ephemeral' } }],
});

test('any request and reply read back as they were, one by one and from an export', async () => {
  const { history, record } = await newHistory();
  const tricky = fc
    .constantFrom('#', '@', '$', '', '\n', '\\', '"', '\ud800')
    .map((piece) => piece.repeat(150) + piece.repeat(150));
  const value = fc.oneof(fc.jsonValue({ maxDepth: 2 }), tricky, fc.array(tricky, { maxLength: 3 }));
  const list = fc.oneof(fc.array(value, { maxLength: 100, size: 'max' }), value);
  const request = fc.record({ messages: list, tools: list, system: tricky, other: value }, { requiredKeys: [] });
  const sent = JSON.parse(JSON.stringify(fc.sample(fc.record({ request, reply: value }), 60)));
  sent.push(...sent.slice(-10), { request: { messages: Array(5000).fill('same') }, reply: null });
  for (const { request, reply } of sent) await record(request, reply);
  const journal = await history.journalOf(OWNER);
  const rebuilt = [];
  for await (const { id, request, reply, repeats } of exported(journal)) {
    for (const [field, { exchange, items }] of Object.entries(repeats))
      request[field] = items
        ? [...rebuilt[exchange - 1].request[field].slice(0, items), ...request[field]]
        : rebuilt[exchange - 1].request[field];
    rebuilt.push({ request, reply });
    const whole = await exchangeOf(journal, await journal.entry(id));
    expect({ request: whole.request, reply: whole.reply }).toEqual(sent[id - 1]);
  }
  expect(rebuilt).toEqual(sent);
});

test.each([
  ['grows at its end', (turns) => turns],
  ['moves its cache marks', (turns) => turns.map((one, index) => (index >= turns.length - 3 ? marked(one) : one))],
  ['forgets its oldest turns', (turns) => turns.slice(-100)],
  ['blanks a turn in its middle', (turns) => turns.with(turns.length >> 1, { role: 'user', content: '' })],
])('storage grows with what is new, for two conversations at once, each of which %s', async (_, shape) => {
  const { record } = await newHistory();
  const standing = { system: text(20_000), tools: Array.from({ length: 20 }, () => ({ description: text(1000) })) };
  const conversations = [0, 1].map(() => Array.from({ length: 300 }, () => turn('user', 500)));
  const costs = [];
  for (let count = 0; count < 30; count++) {
    const turns = conversations[count % 2];
    const answer = turn('assistant', 5000);
    turns.push(turn('user', 5000));
    const reply = { id: count, content: [{ type: 'text', text: answer.content, citations: null }] };
    costs.push(await record({ ...standing, max_tokens: count, messages: shape(turns) }, reply));
    turns.push(answer);
  }
  // 10,000 bytes are new in each, and sealing adds a third. Storing the echo of a reply again would make it 20,000.
  expect(costs.slice(10).reduce((a, b) => a + b) / 20).toBeLessThan(19_000);
});

test('the tools that a reply repeats are not stored again', async () => {
  const { history, record } = await newHistory();
  const tools = Array.from({ length: 50 }, () => ({ name: newValue(), parameters: { [newValue()]: newValue() } }));
  await record({ tools }, { id: 1, tools });
  expect(await record({ tools }, { id: 2, tools })).toBeLessThan(1000);
  const journal = await history.journalOf(OWNER);
  expect(await journal.content(await journal.entry(2), {})).toEqual({ request: { tools }, reply: { id: 2, tools } });
});

test('an export of a long conversation holds each turn once', async () => {
  const { history, record } = await newHistory();
  const [system, messages] = [text(5000), Array.from({ length: 100 }, () => turn('user'))];
  for (let count = 1; count <= 100; count++) await record({ system, messages: messages.slice(0, count) });
  const lines = async function* () {
    for await (const line of exported(await history.journalOf(OWNER))) yield JSON.stringify(line);
  };
  expect((await buffer(lines())).length).toBeLessThan(100 * 2500);
});

test("erasure leaves nothing of a history's key in the database or its log, and spares the others", async () => {
  const { history, store, record, files } = await newHistory();
  for (let count = 0; count < 150; count++) await record({ messages: [turn('user')] }, undefined, `s${count}`);
  const { id } = history.shelves.find({ ...OWNER, session: 's7' });
  const keys = store.db.selectFrom('history_keys').select('sealed_key').where('shelf', '=', id);
  const { sealed_key: key } = await keys.executeTakeFirstOrThrow();
  const { sealed } = await store.db.selectFrom('history_parts').selectAll().where('shelf', '=', id).executeTakeFirst();
  const found = () => [key, sealed.slice(0, 40)].map((piece) => files().includes(piece));
  expect(found()).toEqual([true, true]);
  await history.remove(OWNER.project, 's7');
  expect(found()).toEqual([false, false]);
  const other = await history.journalOf({ ...OWNER, session: 's8' });
  expect((await exchangeOf(other, await other.entry(1))).request.messages).toHaveLength(1);
});

test('a call that ends with its sandbox does not bring a deleted history back', async () => {
  const { history, sandbox, callOf } = await newHistory();
  sandbox.gone = new Error('killed');
  await history.remove(OWNER.project, OWNER.session);
  history.record(callOf(), { api: 'chat', model: 'm', outcome: 'cut', request: { messages: [] } });
  expect(await history.journalOf(OWNER)).toBeUndefined();
});

test('small requests cannot make the server hold any number of conversations', async () => {
  const { history, record, callOf } = await newHistory();
  await record({ messages: [{ role: 'user', content: Array(400_000).fill([]) }] });
  const calls = [0, 1, 2].map(() => callOf({ 'stockade-history': 'latest' }));
  const expand = (call) => history.expand(call, 'messages', { messages: [] });
  await expand(calls[0]);
  await expand(calls[1]);
  await expect(expand(calls[2])).rejects.toMatchObject({ code: 'exhausted' });
  calls[0].response.emit('close');
  expect((await expand(calls[2])).messages).toHaveLength(1);
});
