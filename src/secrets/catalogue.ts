import type { AuditLog } from '../audit/audit-log.ts';
import { clip } from '../audit/event.ts';
import { StockadeError } from '../core/errors.ts';
import { randomHex } from '../core/ids.ts';
import { FIRST_PROJECT, isOperator } from '../core/roles.ts';
import { Semaphore } from '../core/semaphore.ts';
import type { Entitlements } from './entitlements.ts';
import type { Actor, Secret } from './secret.ts';
import type { SecretChange } from './secret-input.ts';
import type { SecretShelf } from './secret-shelf.ts';

const MAX_SECRETS_IN_PROJECT = 10_000;

function requireAccess(actor: Actor, project: string): void {
  if (actor.role === 'approver')
    throw new StockadeError('denied', "This needs a key with the role runner or admin, and this key's is approver");
  if (project !== actor.project && !isOperator(actor))
    throw new StockadeError('denied', `This key can reach only the secrets of the project "${actor.project}"`);
}

function requireMaker(actor: Actor, { name, maker }: Secret): void {
  if (actor.role === 'admin' || maker.id === actor.id) return;
  throw new StockadeError(
    'denied',
    `The secret "${name}" was set by another key, so only that key or an admin may change it`,
  );
}

/** What API keys may see of secrets, and change. */
export class Catalogue {
  readonly #shelf: SecretShelf;
  readonly #entitlements: Entitlements;
  readonly #audit: AuditLog;
  readonly #turns = new Semaphore(1);

  constructor(shelf: SecretShelf, entitlements: Entitlements, audit: AuditLog) {
    this.#shelf = shelf;
    this.#entitlements = entitlements;
    this.#audit = audit;
  }

  /** By project and name. With no project named, those of all that the key can reach. */
  list(actor: Actor, project = isOperator(actor) ? undefined : actor.project): Secret[] {
    requireAccess(actor, project ?? actor.project);
    const position = (secret: Secret): string => `${secret.project} ${secret.name}`;
    return this.#shelf.list(project).sort((a, b) => (position(a) < position(b) ? -1 : 1));
  }

  get(actor: Actor, nameOrId: string, project = actor.project): Secret {
    requireAccess(actor, project);
    const secret = this.#shelf.find(project, nameOrId) ?? this.#shelf.list(project).find(({ id }) => id === nameOrId);
    if (secret) return secret;
    throw new StockadeError('not_found', `The project "${project}" has no secret "${clip(nameOrId, 128)}"`, {
      hint: 'See "stockade secrets ls".',
    });
  }

  create(actor: Actor, name: string, change: SecretChange): Promise<Secret> {
    return this.#turns.run(() => {
      requireAccess(actor, actor.project);
      if (!this.#shelf.find(actor.project, name)) return this.#write(actor, actor.project, name, change);
      throw new StockadeError('already_exists', `There is a secret "${name}" already`, { hint: 'Update it.' });
    });
  }

  update(actor: Actor, nameOrId: string, change: SecretChange): Promise<Secret> {
    return this.#turns.run(() => this.#write(actor, actor.project, this.get(actor, nameOrId).name, change));
  }

  /** Makes the secret or its next version. Unlike the two above, it leaves none without hosts. */
  set(actor: Actor, name: string, change: SecretChange, project = actor.project): Promise<Secret> {
    return this.#turns.run(() => {
      requireAccess(actor, project);
      return this.#write(actor, project, name, change, true);
    });
  }

  remove(actor: Actor, nameOrId: string, project = actor.project): Promise<Secret> {
    return this.#turns.run(async () => {
      const secret = this.get(actor, nameOrId, project);
      requireMaker(actor, secret);
      const { id, name } = secret;
      const message = `Deleted the secret ${name}`;
      await this.#audit.recordDurably({
        type: 'secret.delete',
        project,
        actor: actor.id,
        message,
        details: { id, name },
      });
      await this.#shelf.remove(secret);
      return secret;
    });
  }

  /** For a refresh token that its issuer has replaced. It is dropped if the secret has been set anew since. */
  replaceValue(secret: Secret, value: string): Promise<void> {
    return this.#turns.run(async () => {
      if (this.#shelf.isCurrent(secret)) await this.#shelf.put(secret, { ...this.#shelf.contentsOf(secret), value });
    });
  }

  #requireMayWrite(actor: Actor, project: string, name: string, { renewal, shared }: SecretChange): void {
    const before = this.#shelf.find(project, name);
    if (before) requireMaker(actor, before);
    else if (this.#shelf.list(project).length >= MAX_SECRETS_IN_PROJECT) {
      throw new StockadeError('denied', `The project has ${MAX_SECRETS_IN_PROJECT} secrets, the limit`, {
        hint: 'Delete some.',
      });
    }
    if (actor.role !== 'admin' && this.#entitlements.isNamedByPolicy(name))
      throw new StockadeError('denied', `A policy names the secret "${name}", so only an admin key may set it`);
    if (actor.role !== 'admin' && shared === false)
      throw new StockadeError('denied', 'Only an admin key may keep a secret from runner keys');
    // The server itself calls the endpoint, from inside the operator's network and under no policy.
    if (renewal && !isOperator(actor))
      throw new StockadeError('denied', `Renewal needs an admin key of the project "${FIRST_PROJECT}"`);
  }

  async #write(actor: Actor, project: string, name: string, change: SecretChange, needsHosts = false): Promise<Secret> {
    this.#requireMayWrite(actor, project, name, change);
    const before = this.#shelf.find(project, name);
    // Or a runner could take a name first, and so choose where an admin's value goes.
    const kept = actor.role === 'admin' && before?.maker.role !== 'admin' ? undefined : before;
    const hosts = [...new Set(change.hosts ?? kept?.hosts)];
    if (needsHosts && hosts.length === 0) {
      throw new StockadeError('invalid_argument', `The secret "${name}" needs the hosts that it may go to`, {
        hint: 'Name them, as in --host api.example.com.',
      });
    }
    const keptRenewal = (): SecretChange['renewal'] =>
      kept?.renewal && { ...kept.renewal, clientSecret: this.#shelf.contentsOf(kept).clientSecret };
    const given = change.renewal === undefined ? keptRenewal() : change.renewal;
    const { clientSecret, ...renewal } = given ?? {};
    const now = Date.now();
    const secret: Secret = {
      ...{ id: before?.id ?? `sec_${randomHex(20)}`, project, name, hosts },
      version: (before?.version ?? 0) + 1,
      shared: actor.role !== 'admin' || (change.shared ?? kept?.shared ?? false),
      metadata: change.metadata ?? kept?.metadata ?? {},
      maker: { id: actor.id, role: actor.role },
      renewal: 'url' in renewal ? renewal : null,
      expiresAtMs: change.expiresInMs === undefined ? null : now + change.expiresInMs,
      createdAtMs: before?.createdAtMs ?? now,
      updatedAtMs: now,
    };
    const { id, version, shared, expiresAtMs } = secret;
    await this.#audit.recordDurably({
      ...{ type: 'secret.set', project, actor: actor.id },
      message: `Set version ${version} of the secret ${name}, for ${hosts.join(', ') || 'its own key only'}`,
      details: { id, name, version, hosts, shared, expiresAtMs, renewal: secret.renewal },
    });
    await this.#shelf.put(secret, { value: change.value, clientSecret });
    return secret;
  }
}
