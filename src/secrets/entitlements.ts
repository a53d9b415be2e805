import type { Config } from '../config/config.ts';
import type { LiveConfig } from '../config/live-config.ts';
import { StockadeError } from '../core/errors.ts';
import { FIRST_PROJECT, isOperator } from '../core/roles.ts';
import { secretsNamedBy } from '../policy/policy.ts';
import { listsHost } from './bound-hosts.ts';
import type { Actor, Secret } from './secret.ts';
import type { SecretShelf } from './secret-shelf.ts';

/** `host` may be `*.name`. With no port, any that the secret lists will do. */
export interface Target {
  host: string;
  port?: number;
}

export function deny(message: string, hint?: string): never {
  throw new StockadeError('denied', message, { hint });
}

function requireFit(secret: Secret, { host, port }: Target): Secret {
  const { name, hosts, expiresAtMs } = secret;
  if (hosts.length > 0 && !listsHost(hosts, host, port)) {
    const where = port === undefined ? host : `${host}, port ${port}`;
    deny(`The secret "${name}" may not go to ${where}`, 'Its hosts are shown by "stockade secrets ls".');
  }
  if (expiresAtMs !== null && expiresAtMs <= Date.now())
    deny(`The secret "${name}" has expired`, 'Give it a new value with "stockade secrets set".');
  return secret;
}

/** Whose rule may use which secret, and where. Each refusal is fit for a guest to read. */
export class Entitlements {
  readonly #shelf: SecretShelf;
  readonly #config: LiveConfig;
  #named: { config: Config; secrets: Set<string>; audiences: Set<string> } | undefined;

  constructor(shelf: SecretShelf, config: LiveConfig) {
    this.#shelf = shelf;
    this.#config = config;
  }

  isNamedByPolicy(name: string): boolean {
    return this.#namedByPolicies().secrets.has(name);
  }

  /** A runner's secret never counts, so none can stand in for an admin's. */
  forPolicy(project: string, name: string, target: Target): Secret {
    for (const candidate of [project, FIRST_PROJECT]) {
      const secret = this.#shelf.find(candidate, name);
      if (secret?.maker.role === 'admin' && secret.hosts.length > 0) return requireFit(secret, target);
    }
    return deny(
      `The policy needs the secret "${name}", which no admin has set for any host`,
      `Run: stockade secrets set ${name} --host ${target.host}`,
    );
  }

  forCaller(actor: Actor, name: string, target: Target): Secret {
    const secret = this.#shelf.find(actor.project, name) ?? deny(`The project has no secret "${name}"`);
    // A rule of the runner's own would go round the methods, paths and approvals of the policy's.
    if (actor.role !== 'admin' && this.isNamedByPolicy(secret.name))
      deny(`A policy names the secret "${secret.name}", so a runner key's own rules may not use it`);
    // Or to take a rule out of a policy would hand its secret to every runner, for any method and path.
    if (actor.role !== 'admin' && !secret.shared) {
      const hint = `To share it, an admin runs: stockade secrets set ${secret.name} --share`;
      deny(`The secret "${secret.name}" is not shared, so a runner key's own rules may not use it`, hint);
    }
    if (secret.hosts.length === 0 && secret.maker.id !== actor.id) {
      const hint = 'To share it, list hosts in its metadata, as "stockade.hosts".';
      deny(`The secret "${secret.name}" lists no hosts, so only the key that set it may use it`, hint);
    }
    return requireFit(secret, target);
  }

  requireAudience(actor: Actor, audience: string): void {
    if (!isOperator(actor) && this.#namedByPolicies().audiences.has(audience))
      deny(`A policy grants tokens for the audience "${audience}", so this key's own rules may not ask for one`);
  }

  #namedByPolicies(): { secrets: Set<string>; audiences: Set<string> } {
    const config = this.#config.current;
    if (this.#named?.config !== config) {
      const credentials = config.policies.flatMap(({ network }) => network.flatMap((rule) => rule.credential ?? []));
      this.#named = {
        config,
        secrets: new Set(config.policies.flatMap(secretsNamedBy).map((name) => name.toLowerCase())),
        audiences: new Set(credentials.flatMap((source) => ('audience' in source ? source.audience : []))),
      };
    }
    return this.#named;
  }
}
