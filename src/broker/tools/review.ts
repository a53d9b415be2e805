import type { LiveConfig } from '../../config/live-config.ts';
import type { ToolServer } from '../../config/tools-section.ts';
import { StockadeError } from '../../core/errors.ts';
import { sha256 } from '../../core/ids.ts';
import { decide } from '../../policy/decide.ts';
import { shown } from '../../policy/wording.ts';
import type { Catalogue, ToolState } from './catalogue.ts';
import type { SchemaChecker } from './schema-checker.ts';
import { agentNameOf, type Offer, serverOf } from './tool.ts';

export interface ToolRow {
  /** Only the server's name, if that is unreachable. */
  id: string;
  agentName: string | null;
  state: ToolState;
  problem: string | null;
  /** Those that let an agent see it. */
  policies: string[];
}

export interface ToolReport {
  tools: (ToolRow & { pinned: unknown; offered: unknown })[];
  /** Of those that wait to be accepted. Null if none does. */
  digest: string | null;
}

type Entry = { row: ToolRow; offer?: Offer };

const waitingAmong = (entries: Entry[]): Offer[] =>
  entries.flatMap(({ row, offer }) => (offer && ['changed', 'new'].includes(row.state) ? [offer] : []));

const digestOf = (offers: Offer[]): string | null =>
  offers.length > 0 ? sha256(JSON.stringify(offers.map(({ id, json }) => [id, json]).sort())) : null;

/** What an operator sees of the tools, and accepts. A subject is a tool, or a server for all of its tools. */
export class Review {
  readonly #catalogue: Catalogue;
  readonly #checker: SchemaChecker;
  readonly #config: LiveConfig;

  constructor(catalogue: Catalogue, checker: SchemaChecker, config: LiveConfig) {
    this.#catalogue = catalogue;
    this.#checker = checker;
    this.#config = config;
  }

  async list(): Promise<ToolRow[]> {
    const rowsOf = (server: ToolServer): Promise<ToolRow[]> =>
      this.#entriesOf(server, server.name).then(
        (entries) => entries.map(({ row }) => row),
        ({ message }: Error) => [
          { id: server.name, agentName: null, state: 'unreachable', problem: message, policies: [] },
        ],
      );
    return (await Promise.all(this.#catalogue.upstreams.servers.map(rowsOf))).flat();
  }

  async show(subject: string): Promise<ToolReport> {
    const entries = await this.#find(subject);
    const tools = entries.map(({ row, offer }) => ({
      ...row,
      pinned: JSON.parse(this.#catalogue.pins.get(row.id)?.json ?? 'null'),
      offered: offer?.definition ?? null,
    }));
    return { tools, digest: digestOf(waitingAmong(entries)) };
  }

  /** Only if what waits is still what `show` gave that digest for. */
  async accept(actor: string, subject: string, digest: string): Promise<string[]> {
    const offers = waitingAmong(await this.#find(subject));
    if (digestOf(offers) !== digest) {
      const why = offers.length > 0 ? 'That is not the digest of what waits for' : 'Nothing waits to be accepted for';
      throw new StockadeError('conflict', `${why} ${shown(subject)}`, {
        hint: 'See "stockade tools show" for what its server offers now.',
      });
    }
    await this.#catalogue.pins.accept(actor, subject, offers);
    return offers.map(({ id }) => id);
  }

  async #find(given: string): Promise<Entry[]> {
    const name = serverOf(given).toLowerCase();
    const server = this.#catalogue.upstreams.find(name);
    const entries = server ? await this.#entriesOf(server, name + given.slice(name.length)) : [];
    if (entries.length > 0) return entries;
    throw new StockadeError('not_found', `There is no tool, or server with tools, named ${shown(given)}`, {
      hint: 'See "stockade tools ls".',
    });
  }

  async #entriesOf(server: ToolServer, subject: string): Promise<Entry[]> {
    const offers = new Map((await this.#catalogue.offersOf('operator', server)).map((offer) => [offer.id, offer]));
    const ids = new Set([...offers.keys(), ...('mcp' in server ? this.#catalogue.pins.idsOf(server.name) : [])]);
    const wanted = [...ids].filter((id) => subject === server.name || subject === id).sort();
    return Promise.all(wanted.map((id) => this.#entryOf(server, id, offers.get(id))));
  }

  async #entryOf(server: ToolServer, id: string, offer: Offer | undefined): Promise<Entry> {
    const problem =
      offer && (offer.problem ?? (await this.#checker.check(this, offer.definition.inputSchema)).schemaProblem);
    const state = offer ? this.#catalogue.stateOf(server, { ...offer, problem }) : 'missing';
    const policies = this.#config.current.policies
      .filter((policy) => decide(policy, { type: 'call-tool', tool: id }).verdict !== 'deny')
      .map(({ name }) => name);
    return { offer, row: { id, agentName: agentNameOf(id), state, problem: problem ?? null, policies } };
  }
}
