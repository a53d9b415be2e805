import type { InInterpreter } from '../../channel/interpreter-calls.ts';
import type { Requests, Result } from '../../channel/protocol.ts';
import { StockadeError } from '../../core/errors.ts';
import { GUEST_USER } from '../../core/host-paths.ts';
import type { Exchange } from '../exchange.ts';
import { workingDirectory } from '../programs.ts';
import type { Service, ServiceParts } from '../services.ts';
import { Context } from './context.ts';
import { serveHealth } from './health.ts';
import { launchOf } from './languages.ts';
import { Launcher } from './launcher.ts';

const MAX_CONTEXTS = 32;
/** As with E2B, these have a context from the start. Its kernel waits for the first cell. */
const ALWAYS_LISTED = ['python', 'javascript'];

const defaultId = (language: string): string => `default-${language}`;

/** The sandbox's code contexts. */
export class Interpreter implements Service {
  readonly #parts: ServiceParts;
  readonly #launcher: Launcher;
  #contexts: Map<string, Context> | undefined;
  #health: Promise<void> | undefined;

  constructor(parts: ServiceParts) {
    this.#parts = parts;
    this.#launcher = new Launcher(parts);
  }

  open(): Promise<void> {
    this.#health ??= serveHealth();
    return this.#health;
  }

  async warm(): Promise<void> {
    if (!this.#contexts) await Promise.all([this.open(), this.#launcher.warm(GUEST_USER.name)]);
  }

  copied(): void {
    const kernels = [...(this.#contexts?.values() ?? [])].map(({ kernel }) => kernel);
    for (const kernel of [this.#launcher.spare, ...kernels]) kernel?.tell({ type: 'reseed' });
  }

  execute(request: Requests['execute'], exchange: Exchange): Promise<Result<'execute'>> {
    const { target } = request;
    if ('context' in target) return this.#find(request, target.context).execute(request, exchange);
    const id = defaultId(target.language);
    return (this.#all(request).get(id) ?? this.#add({ ...request, ...target, id })).execute(request, exchange);
  }

  list(request: InInterpreter): Result<'contexts'> {
    return { contexts: [...this.#all(request).values()].map(({ facts }) => facts) };
  }

  /** One whose kernel does not start is not kept. */
  async create(request: Requests['createContext'], exchange: Exchange): Promise<Result<'createContext'>> {
    const context = this.#add(request);
    let isKept = false;
    try {
      const { ended } = await context.restart(request.user, exchange);
      isKept = !ended && !exchange.stream.readableEnded;
      return { context: context.facts, ended };
    } finally {
      if (!isKept && this.#all(request).delete(request.id)) await context.remove();
    }
  }

  restart(request: Requests['restartContext'], exchange: Exchange): Promise<Result<'restartContext'>> {
    return this.#find(request, request.id).restart(request.user, exchange);
  }

  remove(request: Requests['removeContext']): Promise<void> {
    const context = this.#find(request, request.id);
    this.#all(request).delete(request.id);
    return context.remove();
  }

  #all(request: InInterpreter): Map<string, Context> {
    this.#contexts ??= new Map(
      ALWAYS_LISTED.map((language) => [
        defaultId(language),
        this.#make({ ...request, language, id: defaultId(language) }),
      ]),
    );
    return this.#contexts;
  }

  #find(request: InInterpreter, id: string): Context {
    const context = this.#all(request).get(id);
    if (!context) throw new StockadeError('not_found', `The sandbox has no context ${id}`);
    return context;
  }

  #add(request: Requests['createContext']): Context {
    const all = this.#all(request);
    if (all.size >= MAX_CONTEXTS) {
      throw new StockadeError('exhausted', `This sandbox has ${MAX_CONTEXTS} contexts, which is the limit`, {
        hint: 'Remove one.',
      });
    }
    const context = this.#make(request);
    all.set(request.id, context);
    return context;
  }

  #make({ id, language, user, workdir, cwd }: Requests['createContext']): Context {
    const account = this.#parts.accounts.find(user);
    // Refuses a language that has no kernel.
    launchOf(language, this.#parts.commands.environmentOf(account));
    return new Context({ id, language, cwd: workingDirectory(account, cwd ?? workdir) }, this.#launcher);
  }
}
