import { existsSync, readdirSync } from 'node:fs';
import { tolerating } from '../core/errors.ts';
import { SERVICES_DIR } from '../core/host-paths.ts';
import type { Accounts } from './accounts.ts';
import type { Commands } from './commands.ts';
import { OUT_OF_REACH } from './settings.ts';

export interface ServiceParts {
  accounts: Accounts;
  commands: Commands;
}

/** Something that the agent runs for the sandbox. It starts its processes when they are needed, and again if they die. */
export interface Service {
  /** Whenever the guest becomes a sandbox, which waits for it. */
  open?(): void | Promise<void>;
  /** Gets ready for its first use. In a pool that is before the sandbox has its variables, or a way out. */
  warm(): Promise<void>;
  /** Before a build's step becomes a layer: ends what the step had it start, and removes what that wrote. */
  close?(): Promise<void>;
  /** When its processes, restored from a memory, have become another sandbox's. */
  copied?(): void;
}

const LOADERS = {
  browser: async (parts: ServiceParts) => new (await import('./browser/browser.ts')).Browser(parts),
  interpreter: async (parts: ServiceParts) => new (await import('./interpreter/interpreter.ts')).Interpreter(parts),
} satisfies Record<string, (parts: ServiceParts) => Promise<Service>>;

type Name = keyof typeof LOADERS;
type Loaded<N extends Name> = ReturnType<(typeof LOADERS)[N]>;

/** Loads each service on its first use. */
export class Services {
  readonly #parts: ServiceParts;
  readonly #loaded = new Map<string, Promise<Service>>();
  /** Those that the image says it has. */
  readonly offered: string[];

  constructor(parts: ServiceParts) {
    this.#parts = parts;
    const names = existsSync(SERVICES_DIR) && tolerating(OUT_OF_REACH, () => readdirSync(SERVICES_DIR));
    this.offered = (names || []).filter((name) => /^[a-z]{1,32}$/.test(name)).slice(0, 16);
  }

  get<N extends Name>(name: N): Loaded<N> {
    const load: (parts: ServiceParts) => Promise<Service> = LOADERS[name];
    const service = this.#loaded.get(name) ?? load(this.#parts);
    this.#loaded.set(name, service);
    return service as Loaded<N>;
  }

  open(): Promise<void> {
    return this.#each(this.offered, (service) => service.open?.());
  }

  copied(): void {
    void this.#each([...this.#loaded.keys()], (service) => service.copied?.());
  }

  warm(names: string[]): Promise<void> {
    return this.#each(names, (service) => service.warm());
  }

  close(): Promise<void> {
    return this.#each([...this.#loaded.keys()], (service) => service.close?.());
  }

  /** A template may have broken a service. Its sandboxes still start, and whoever uses the service is told. */
  async #each(names: string[], task: (service: Service) => unknown): Promise<void> {
    const known = names.filter((name): name is Name => Object.hasOwn(LOADERS, name));
    await Promise.allSettled(known.map(async (name) => task(await this.get(name))));
  }
}
