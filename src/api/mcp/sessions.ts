import type { IncomingMessage } from 'node:http';
import { type Caller, requireRole } from '../../access/caller.ts';
import { StockadeError } from '../../core/errors.ts';
import { sha256 } from '../../core/ids.ts';
import { entryOf } from '../../policy/memo.ts';
import type { Services } from '../services.ts';
import { SandboxEvents } from './denials.ts';
import { Session } from './session.ts';
import { parseSettings } from './settings.ts';

const MAX_PER_KEY = 1000;

/**
 * A session is known by its key, its settings and its id together, so an id is worthless with another key and cannot
 * carry a sandbox to another policy. The stateless protocol has no id: there, a key has one session for each URL.
 */
export class Sessions {
  readonly #services: Services;
  readonly #events: SandboxEvents;
  readonly #byKey = new WeakMap<Caller, Map<string, Session>>();

  constructor(services: Services) {
    this.#services = services;
    this.#events = new SandboxEvents(services.audit);
  }

  /** `issuedId` is for a session that begins with this request. */
  of(caller: Caller, { url = '', headers }: IncomingMessage, issuedId?: string): Session {
    const query = new URLSearchParams(url.split(/\?(.*)/s)[1]);
    const variables = String(headers['stockade-env'] ?? '');
    const id = query.has('session') ? undefined : (issuedId ?? headers['mcp-session-id']);
    const sessions = entryOf(this.#byKey, caller, () => new Map<string, Session>());
    const session = entryOf(sessions, sha256(JSON.stringify([String(query), variables, id])), () => {
      const settings = parseSettings(query, variables);
      requireRole(caller, 'runner', 'admin');
      this.#services.creation.policyFor(caller, settings.sandbox.policy);
      makeRoom(sessions);
      // Many hosts do not recover from a 404, so an id that an earlier server gave out is taken up again.
      const lostBecause = id && !issuedId ? 'the server was restarted' : undefined;
      return new Session({ services: this.#services, events: this.#events, caller, settings }, lostBecause);
    });
    if (session.isEnded) throw new StockadeError('not_found', 'This MCP session has ended', { hint: 'Begin another.' });
    return session;
  }
}

function makeRoom(sessions: Map<string, Session>): void {
  if (sessions.size < MAX_PER_KEY) return;
  for (const [key, session] of sessions) if (session.isSpare) return void sessions.delete(key);
  throw new StockadeError('exhausted', `This key has ${MAX_PER_KEY} MCP sessions in use, the limit`);
}
