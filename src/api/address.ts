import type { IncomingMessage } from 'node:http';
import { BlockList, isIP, type Socket } from 'node:net';
import {
  DEFAULT_LISTEN,
  hostOfUrl,
  isLoopback,
  isWithin,
  LOOPBACK_PREVIEW_DOMAIN,
  type ServeSettings,
} from '../config/serve-section.ts';
import { isDeploymentLabel } from '../core/deployment-names.ts';
import { StockadeError } from '../core/errors.ts';
import { formatEndpoint, type Host, parseEndpoint } from '../core/hostname.ts';

/** Clients must be given some domain, or they fall back to the vendor's. No resolver answers for this one. */
const NO_PREVIEW_DOMAIN = 'no-preview-domain.invalid';
const LOOPBACK_API_HOSTS = new Set(['127.0.0.1', 'localhost', '::1']);

/** A port of a sandbox. */
export interface Target {
  id: string;
  port: number;
}

/** A connection as its client made it. */
export interface Arrival {
  /** Undefined for the CLI's socket. */
  remoteAddress?: string;
  localAddress?: string;
  encrypted?: boolean;
  /** The replica that relays it. */
  relay?: string;
}

const unmapped = (address: string | undefined): string | undefined => address?.replace(/^::ffff:(?=\d+\.)/, '');
const familyOf = (address: string): 'ipv4' | 'ipv6' => (isIP(address) === 4 ? 'ipv4' : 'ipv6');

/** What the nearest proxy added. All before it is the client's own word. */
const lastOf = (list: string | string[] | undefined): string | undefined =>
  list?.toString().split(',').at(-1)?.trim().toLowerCase();

/** Where others reach this server. It is the source of every URL that the server gives out, and of the names it answers to. */
export class PublicAddress {
  /** Set once the server listens. */
  port = 0;
  /** As they were at the start. No reload changes them. */
  readonly settings: ServeSettings;
  readonly listenHost: Host;
  readonly #apiHost: Host;
  readonly #previewHost: string;
  readonly #proxies: BlockList | undefined;
  readonly #relayed = new WeakMap<Socket, Arrival>();

  constructor(settings: ServeSettings) {
    const { listen, publicUrl, previewDomain, behindProxy } = settings;
    this.settings = settings;
    this.listenHost = listen?.host ?? DEFAULT_LISTEN;
    this.#apiHost = publicUrl ? hostOfUrl(publicUrl) : this.listenHost;
    this.#previewHost =
      previewDomain?.host ?? (isLoopback(this.#apiHost) ? LOOPBACK_PREVIEW_DOMAIN : NO_PREVIEW_DOMAIN);
    if (!Array.isArray(behindProxy)) return;
    this.#proxies = new BlockList();
    for (const { address, bits } of behindProxy) this.#proxies.addSubnet(address, bits, familyOf(address));
  }

  get listenUrl(): string {
    return `${this.settings.tlsCert ? 'https' : 'http'}://${formatEndpoint({ host: this.listenHost, port: this.port })}`;
  }

  get url(): string {
    return this.settings.publicUrl ?? this.listenUrl;
  }

  get hasPreviewDomain(): boolean {
    return this.#previewHost !== NO_PREVIEW_DOMAIN;
  }

  /** From now on the socket is judged as the client's connection to another replica, and not as that replica's own. */
  noteRelayed(socket: Socket, arrival: Arrival): void {
    this.#relayed.set(socket, arrival);
  }

  arrivalOf(socket: Socket): Arrival {
    return this.#relayed.get(socket) ?? socket;
  }

  /** With no public URL, a client that came through a tunnel is told the port that it used. */
  urlFor(request: IncomingMessage): string {
    const isFixed = this.settings.publicUrl || request.socket.remoteAddress === undefined;
    return isFixed ? this.url : this.originOf(request);
  }

  /** What E2B's clients put after `<port>-<id>.`. */
  previewDomain(request: IncomingMessage): string {
    const port = this.settings.previewDomain?.port ?? /:(\d+)$/.exec(this.urlFor(request))?.[1];
    return port ? `${this.#previewHost}:${port}` : this.#previewHost;
  }

  previewHost(request: IncomingMessage, { id, port }: Target): string {
    return `${port}-${id}.${this.previewDomain(request)}`;
  }

  deploymentHost(request: IncomingMessage, label: string): string {
    return `${label}.${this.previewDomain(request)}`;
  }

  /** The origin that the client called. */
  originOf(request: IncomingMessage): string {
    return `${this.schemeOf(request)}://${this.hostOf(request)}`;
  }

  schemeOf({ socket, headers }: IncomingMessage): 'http' | 'https' {
    if (!this.#isProxy(socket)) return this.arrivalOf(socket).encrypted ? 'https' : 'http';
    const told = lastOf(headers['x-forwarded-proto']);
    if (told !== undefined) return told === 'https' || told === 'wss' ? 'https' : 'http';
    return !this.#namesSocket(headers.host, socket) && this.url.startsWith('https:') ? 'https' : 'http';
  }

  /**
   * A proxy that keeps Host may let the client's own X-Forwarded-Host through, with which a preview's page could call
   * any other host. So that header counts only if the proxy has put our own address in Host.
   */
  hostOf({ socket, headers }: IncomingMessage): string {
    const told = headers['x-forwarded-host'];
    const isReplaced = told !== undefined && this.#isProxy(socket) && this.#namesSocket(headers.host, socket);
    return (isReplaced ? lastOf(told) : headers.host?.toLowerCase()) ?? '';
  }

  /** Undefined for the CLI's socket. */
  clientOf({ socket, headers }: IncomingMessage): string | undefined {
    const told = this.#isProxy(socket) ? lastOf(headers['x-forwarded-for']) : undefined;
    return unmapped(told && isIP(told) ? told : this.arrivalOf(socket).remoteAddress);
  }

  /** Gives the preview or deployment that a request's host names, or undefined for the API. It throws for all else. */
  admit(request: IncomingMessage): Target | { label: string } | undefined {
    this.#requireTls(request);
    const named = this.hostOf(request);
    const host = parseEndpoint(named, 1)?.host;
    if (host && isWithin(host, this.#previewHost)) {
      const label = host.slice(0, -this.#previewHost.length - 1);
      if (isDeploymentLabel(label)) return { label };
      const [, port, id] = /^([1-9]\d{0,4})-([a-z0-9]+)$/.exec(label) ?? [];
      if (id && Number(port) <= 65_535) return { id, port: Number(port) };
      throw new StockadeError('invalid_argument', `The host of a preview is <port>-<sandbox>.${this.#previewHost}`, {
        hint: `That of a deployment is <name>--<project>.${this.#previewHost}.`,
      });
    }
    // A web page can make a browser call this server under a name of the page's own.
    if (host === this.#apiHost || this.#namesSocket(named, request.socket)) return undefined;
    throw new StockadeError('denied', 'The Host header does not name this server', { hint: `Call it as ${this.url}.` });
  }

  /** A web page can also make a browser call this server by its right name. */
  requireOwnOrigin(request: IncomingMessage): void {
    const { origin } = request.headers;
    if (origin !== undefined && origin !== this.originOf(request))
      throw new StockadeError('denied', 'Web pages of other origins may not call this server');
  }

  #requireTls(request: IncomingMessage): void {
    const { remoteAddress, encrypted } = this.arrivalOf(request.socket);
    if (this.#isProxy(request.socket)) {
      if (lastOf(request.headers['x-forwarded-proto']) !== 'http' || this.url.startsWith('http:')) return;
    } else if (remoteAddress === undefined || isLoopback(remoteAddress) || encrypted) return;
    throw new StockadeError('denied', 'This server takes no plain HTTP from the network', {
      hint: `Call it as ${this.url}.`,
    });
  }

  #namesSocket(named: string | undefined, socket: Socket): boolean {
    const host = parseEndpoint(named ?? '', 1)?.host;
    return (
      host !== undefined && (LOOPBACK_API_HOSTS.has(host) || host === unmapped(this.arrivalOf(socket).localAddress))
    );
  }

  #isProxy(socket: Socket): boolean {
    const { remoteAddress } = this.arrivalOf(socket);
    if (!this.settings.behindProxy || remoteAddress === undefined) return false;
    return this.#proxies?.check(remoteAddress, familyOf(remoteAddress)) ?? true;
  }
}
