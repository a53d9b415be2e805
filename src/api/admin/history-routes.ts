import { setImmediate as nextTurn } from 'node:timers/promises';
import { z } from 'zod';
import { requireRole } from '../../access/caller.ts';
import { exported } from '../../broker/history/export.ts';
import { type History, noExchange } from '../../broker/history/history.ts';
import type { Journal } from '../../broker/history/journal.ts';
import {
  conversationAfter,
  exchangeOf,
  exchangeSchema,
  noConversation,
  pageQuery,
  summaryOf,
  summarySchema,
} from '../../broker/history/views.ts';
import { StockadeError } from '../../core/errors.ts';
import { send } from '../../core/frame-stream.ts';
import { type Route, route } from './route.ts';
import { type Asking, inProject, ownerFor, shelfJson, shelfSchema, shelvesFor } from './shelf-replies.ts';

/** What `compose` adds to the services. */
export interface HistoryServices {
  history: History;
}

function noHistory(session: string): StockadeError {
  return new StockadeError('not_found', `The session ${session} has no history`, {
    hint: 'See "stockade history ls".',
  });
}

async function reading(asking: Asking, what: string): Promise<Journal> {
  const { history, audit } = asking.services;
  const { project, session } = ownerFor(asking);
  const journal = await history.journalOf({ project, session });
  if (!journal) throw noHistory(session);
  const message = `Reading ${what} of the session ${session}`;
  await audit.record({ type: 'history.read', project, actor: asking.caller.id, message, details: { session } });
  return journal;
}

export const HISTORY_ROUTES: Route[] = [
  route({
    method: 'get',
    path: '/history',
    summary: 'List the sessions that have history',
    query: inProject,
    reply: z.array(shelfSchema),
    handle: (asking) => shelvesFor(asking, asking.services.history.shelves),
  }),
  route({
    method: 'get',
    path: '/history/{id}/exchanges',
    summary: "List a session's exchanges with models, oldest first",
    query: pageQuery.extend(inProject.shape),
    reply: z.array(summarySchema),
    async handle(asking) {
      const journal = await reading(asking, 'the list of exchanges');
      return (await journal.entries(asking.query.after, asking.query.limit)).map(summaryOf);
    },
  }),
  route({
    method: 'get',
    path: '/history/{id}/exchange',
    summary: 'Read one exchange: the request as the gateway checked it, and the reply',
    query: inProject.extend({ number: z.coerce.number().int().min(1) }),
    reply: exchangeSchema,
    async handle(asking) {
      const journal = await reading(asking, `exchange ${asking.query.number}`);
      const entry = await journal.entry(asking.query.number);
      if (!entry) throw noExchange(asking.query.number);
      return exchangeOf(journal, entry);
    },
  }),
  route({
    method: 'get',
    path: '/history/{id}/conversation',
    summary: 'Read a conversation, by default the latest, as a request that could be sent again',
    query: inProject.extend({ name: z.string().max(64).optional() }),
    reply: exchangeSchema,
    async handle(asking) {
      const { name } = asking.query;
      const journal = await reading(asking, 'a conversation');
      const entry = name === undefined ? (await journal.conversations(1))[0] : await journal.latest(name);
      if (!entry) throw noConversation(name ?? 'main');
      return conversationAfter(journal, entry);
    },
  }),
  route({
    method: 'get',
    path: '/history/{id}/export',
    summary: 'Give all exchanges as JSON lines, each without the turns that it repeats',
    query: inProject,
    async handle(asking) {
      const journal = await reading(asking, 'an export of the history');
      const response = asking.c.env.outgoing.writeHead(200, { 'Content-Type': 'application/x-ndjson' });
      for await (const exchange of exported(journal)) {
        await send(response, `${JSON.stringify(exchange)}\n`);
        await nextTurn();
      }
      response.end();
    },
  }),
  route({
    method: 'delete',
    path: '/history/{id}',
    summary: "Erase a session's history. It needs an admin key",
    query: inProject,
    reply: shelfSchema,
    async handle(asking) {
      const { services, caller } = asking;
      // It is the trail of what a runner's agent did.
      requireRole(caller, 'admin');
      const owner = ownerFor(asking);
      await services.history.journalOf(owner);
      const shelf = services.history.shelves.find(owner);
      if (!shelf) throw noHistory(owner.session);
      await services.history.remove(owner.project, owner.session, caller.id);
      return shelfJson(shelf);
    },
  }),
];
