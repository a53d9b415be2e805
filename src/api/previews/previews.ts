import { once } from 'node:events';
import type { IncomingMessage, ServerResponse } from 'node:http';
import type { Socket } from 'node:net';
import { clip } from '../../audit/event.ts';
import { ERROR_TABLE, StockadeError } from '../../core/errors.ts';
import { sameSecret } from '../../core/ids.ts';
import { sendJson } from '../../core/json-reply.ts';
import { SERVICE_PORTS } from '../../core/service-ports.ts';
import type { Sandbox } from '../../sandboxes/sandbox.ts';
import { cdpHeaders } from '../browser/cdp-headers.ts';
import { type Asker, noteFailure } from '../failures.ts';
import type { Services } from '../services.ts';
import { FOREIGN, isFromElsewhere, isNavigation, LINK_PATH, sendInside, showRefusal } from './browser.ts';
import { ourSecrets, ourSetCookie } from './cookies.ts';
import { GuestAgent } from './guest-agent.ts';
import { type Door, headersForGuest } from './headers.ts';
import type { Pass } from './passes.ts';
import { enforcePreview, mayPreview, whileAllowed } from './permission.ts';
import { type Hop, relay } from './relay.ts';
import type { Destination, Served, Site } from './site.ts';

/** A page may load some hundreds of files at once. */
const REQUESTS_IN_FULL = 200;
const MAX_PIPELINED = 128;

interface Call {
  request: IncomingMessage;
  response: ServerResponse;
  site: Site;
}

interface Entry {
  door: Door;
  actor: string;
  pass?: Pass;
}

/** HTTP to a port of a sandbox, or to a deployment. */
export class Previews {
  readonly #services: Services;
  readonly #agents = new WeakMap<Sandbox, GuestAgent>();
  readonly #pipelined = new WeakMap<Socket, number>();

  constructor(services: Services) {
    this.#services = services;
  }

  /** `byHost` is false if headers named the target, and the reply will so come from the API's own origin. */
  async serve(
    request: IncomingMessage,
    response: ServerResponse,
    destination: Destination,
    byHost: boolean,
  ): Promise<void> {
    if (!response.socket) await this.#awaitTurn(request, response);
    const asker: Asker = {};
    try {
      const site = destination.find();
      Object.assign(asker, site.asker);
      const call = { request, response, site };
      const [path = '', query] = (request.url ?? '').split('?', 2);
      if (!path.startsWith('/')) throw new StockadeError('invalid_argument', "The request's target must be a path");
      if (byHost && path === LINK_PATH) return await this.#swapLink(call, new URLSearchParams(query).get('link') ?? '');
      const entry = this.#enter(call, byHost);
      asker.actor = entry.actor;
      await this.#pass(call, entry, clip(path, 300));
    } catch (cause) {
      const error = noteFailure(this.#services, request, asker, cause);
      const status = ERROR_TABLE[error.code].http;
      if (response.headersSent) response.destroy();
      else if (byHost && isNavigation(request)) showRefusal(response, status, error);
      else sendJson(response, status, { ...destination.named, code: status, message: error.message });
    }
  }

  /** A pipelined reply that is still waiting its turn is never told that the client has gone, so it does nothing yet. */
  async #awaitTurn({ socket }: IncomingMessage, response: ServerResponse): Promise<void> {
    const count = (change: number): number => {
      const waiting = (this.#pipelined.get(socket) ?? 0) + change;
      this.#pipelined.set(socket, waiting);
      return waiting;
    };
    // Node stops reading only when replies pile up, and these have written none.
    if (count(1) > MAX_PIPELINED) socket.destroy();
    await once(response, 'socket');
    count(-1);
  }

  #enter({ request, site }: Call, byHost: boolean): Entry {
    const { address } = this.#services;
    const { guarded, port } = site;
    const token = request.headers['e2b-traffic-access-token'];
    if (typeof token === 'string' && sameSecret(token, site.token))
      return { door: byHost ? 'token' : 'api-origin', actor: 'token' };
    if (byHost && mayPreview(guarded, port, false)) return { door: 'public', actor: 'public' };
    // If no token would help, it is the policy that the caller must hear of.
    enforcePreview(guarded, port, true);
    const secrets = byHost ? ourSecrets(request.headers.cookie) : [];
    const pass = secrets.map((secret) => site.present('cookie', secret)).find(Boolean);
    if (!pass) throw site.wrongToken(byHost ? site.linkHint : undefined);
    if (isFromElsewhere(request, address.originOf(request))) throw FOREIGN;
    return { door: 'cookie', actor: pass.issuer.id, pass };
  }

  async #pass(call: Call, { door, actor, pass }: Entry, path: string): Promise<void> {
    const { request, response, site } = call;
    const { address, audit } = this.#services;
    const withToken = door !== 'public';
    const decision = enforcePreview(site.guarded, site.port, withToken);
    whileAllowed(response, site.guarded, site.port, withToken, pass);
    const { method } = request;
    const details = { method, path, door, from: address.clientOf(request), decision };
    const event = site.event('preview.request', actor, `${method} ${path} on ${site.title}`, details);
    await audit.recordRepeatable(event, site.id, REQUESTS_IN_FULL);
    if (request.socket.destroyed) return;
    const served = await site.reach(response, withToken);
    if (!request.socket.destroyed) await relay(request, response, this.#hop(call, served, door));
  }

  #hop({ request, site }: Call, { sandbox, port }: Served, door: Door): Hop {
    const { address } = this.#services;
    const { network, accessToken } = sandbox.record;
    const isCdp = port === SERVICE_PORTS.cdp;
    // A client of CDP goes on to the URLs that it is given, so they must be those that it can reach.
    const host = door === 'api-origin' && !isCdp ? site.hostFor(request) : address.hostOf(request);
    const client = address.clientOf(request);
    const sent = headersForGuest(request, [accessToken, site.token]);
    const masked = network.maskRequestHost?.replaceAll(/\$\{PORT\}/g, String(port));
    const headers = [
      ...(isCdp ? cdpHeaders(sent) : ['Host', masked || host, ...sent]),
      ...['X-Forwarded-Host', host, 'X-Forwarded-Proto', address.schemeOf(request)],
      ...(client ? ['X-Forwarded-For', client] : []),
    ];
    const transport = network.httpsPorts?.includes(port) ? 'tls' : 'plain';
    return { agent: this.#agentOf(sandbox), transport, port, headers, door };
  }

  #agentOf(sandbox: Sandbox): GuestAgent {
    // A connection outlives the request that opened it, so no client's hang-up may end it.
    const dial = (port: number) =>
      this.#services.guests.dial({ sandbox, actor: 'preview', signal: new AbortController().signal }, port);
    const agent = this.#agents.get(sandbox) ?? new GuestAgent(dial);
    this.#agents.set(sandbox, agent);
    return agent;
  }

  async #swapLink({ request, response, site }: Call, secret: string): Promise<void> {
    const { address, audit } = this.#services;
    const decision = enforcePreview(site.guarded, site.port, true);
    const link = request.method === 'GET' ? site.present('link', secret) : undefined;
    if (!link) throw new StockadeError('denied', 'This link has been used, or has expired', { hint: site.linkHint });
    const details = { from: address.clientOf(request), decision };
    await audit.record(site.event('preview.link', link.issuer.id, `Opened a link to ${site.title}`, details));
    const { secret: cookie, expiresAtMs } = site.issue('cookie', link.issuer);
    const setCookie = ourSetCookie(cookie, expiresAtMs, address.schemeOf(request) === 'https');
    sendInside(response, setCookie, isFromElsewhere(request, address.originOf(request)), link.path);
  }
}
