import { z } from 'zod';
import { StockadeError } from '../../core/errors.ts';
import { sendJson } from '../../core/json-reply.ts';
import { parseInput } from '../../core/parse.ts';
import type { BrokerCall, BrokerRoute } from '../broker-call.ts';
import { ownerOf } from '../shelves.ts';
import { type History, noExchange } from './history.ts';
import { conversationAfter, exchangeOf, MAX_LISTED, noConversation, pageQuery, summaryOf } from './views.ts';

const PATH = /^\/history\/(?:(exchanges)(?:\/([1-9]\d{0,8}))?|conversations(?:\/([\w.-]{1,64}))?)$/;

async function read(history: History, call: BrokerCall): Promise<unknown> {
  const [path, isExchanges, number, name] = PATH.exec(call.path) ?? [];
  if (!path) {
    throw new StockadeError('not_found', 'A session has only its own history', {
      hint: 'It is under /history/conversations and /history/exchanges.',
    });
  }
  const query = Object.fromEntries(call.query);
  const page = isExchanges && !number ? parseInput(pageQuery, query, 'The query') : undefined;
  if (!page) parseInput(z.strictObject({}), query, 'The query');
  await call.record('history.read', `Reading ${path}`, { path });
  const journal = await history.journalOf(ownerOf(call));
  if (page) return ((await journal?.entries(page.after, page.limit)) ?? []).map(summaryOf);
  if (!number && !name) return ((await journal?.conversations(MAX_LISTED)) ?? []).map(summaryOf);
  const entry = await (name ? journal?.latest(name) : journal?.entry(Number(number)));
  if (!journal || !entry) throw name ? noConversation(name) : noExchange(Number(number));
  return (name ? conversationAfter : exchangeOf)(journal, entry, history.holdFor(call));
}

/** No path names a session: a guest gets that of its channel. */
export function historyRoute(history: History): BrokerRoute {
  return {
    prefix: 'history',
    async serve(call) {
      if (call.request.method !== 'GET')
        throw new StockadeError('denied', 'A session can read its history, and can neither change nor delete it');
      sendJson(call.response, 200, await read(history, call));
    },
  };
}
