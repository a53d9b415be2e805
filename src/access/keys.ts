import type { AuditLog } from '../audit/audit-log.ts';
import type { LiveConfig } from '../config/live-config.ts';
import { StockadeError } from '../core/errors.ts';
import { newApiKey, randomHex, sha256 } from '../core/ids.ts';
import { FIRST_PROJECT, isOperator, type Role } from '../core/roles.ts';
import { isAtLeast, type Tier } from '../core/tiers.ts';
import type { Store } from '../store/store.ts';
import { ALL_POLICIES, adminScope, type Caller, mayPick } from './caller.ts';
import { defaultPolicyOf, findPolicy } from './policy-choice.ts';
import type { Projects } from './projects.ts';
import { isSignIn, SignIns } from './sign-ins.ts';

export interface KeyRequest {
  name: string;
  role: Role;
  project?: string;
  /** The first is the key's default. */
  policies?: string[];
  /** Unset: its maker's. */
  minimumTier?: Tier;
  expiresInMs?: number;
}

const USUAL_POLICIES = ['default', 'strict'];

/** API keys. Only their hashes are kept, so a key is shown once, when it is made. */
export class Keys {
  readonly signIns: SignIns;
  readonly #store: Store;
  readonly #audit: AuditLog;
  readonly #projects: Projects;
  readonly #config: LiveConfig;
  readonly #byHash = new Map<string, Caller>();

  constructor(store: Store, audit: AuditLog, projects: Projects, config: LiveConfig) {
    this.#store = store;
    this.#audit = audit;
    this.#projects = projects;
    this.#config = config;
    this.signIns = new SignIns(audit);
  }

  /** `operatorHashes` are of the keys of whoever starts the server. One that is known, or revoked, stays as it is. */
  async load(operatorHashes: string[]): Promise<void> {
    for (const row of await this.#store.db.selectFrom('keys').selectAll().orderBy('created_at').execute()) {
      this.#byHash.set(row.hash, {
        id: row.id,
        project: row.project,
        name: row.name,
        role: row.role as Role,
        policies: JSON.parse(row.policies),
        defaultPolicy: row.default_policy,
        minimumTier: row.minimum_tier ?? null,
        createdAtMs: row.created_at,
        expiresAtMs: row.expires_at,
        revokedAtMs: row.revoked_at,
      });
    }
    const operator = { project: FIRST_PROJECT, name: 'operator', role: 'admin' as const, policies: [ALL_POLICIES] };
    for (const hash of operatorHashes) {
      if (!this.#byHash.has(hash))
        await this.#add(hash, { ...operator, defaultPolicy: null, minimumTier: null, expiresAtMs: null }, undefined);
    }
  }

  authenticate(secret: string | undefined): Caller {
    const refuse = (why: string): never => {
      throw new StockadeError('unauthenticated', why, {
        hint: 'Get a key with "stockade env" or "stockade keys create".',
      });
    };
    if (!secret) return refuse('The request has no API key in X-API-Key');
    if (isSignIn(secret)) return this.signIns.authenticate(secret);
    const key = this.#byHash.get(sha256(secret)) ?? refuse('The API key is not one of this server');
    if (key.revokedAtMs !== null) refuse(`The API key ${key.id} has been revoked`);
    if (key.expiresAtMs !== null && key.expiresAtMs <= Date.now()) refuse(`The API key ${key.id} has expired`);
    return key;
  }

  /** For tokens that stand for a key. It may have lapsed. */
  find(id: string): Caller | undefined {
    return [...this.#byHash.values()].find((key) => key.id === id);
  }

  list(caller: Caller): Caller[] {
    const scope = adminScope(caller);
    return [...this.#byHash.values()].filter(({ project }) => (scope ?? project) === project);
  }

  /** A key never gets a policy, a tier or a lifetime that its maker lacks. */
  async create(caller: Caller, request: KeyRequest): Promise<{ key: Caller; secret: string }> {
    const { name, role, project = caller.project, minimumTier = caller.minimumTier, expiresInMs } = request;
    if ((adminScope(caller) ?? project) !== project) {
      throw new StockadeError('denied', `This key can make keys only for the project "${caller.project}"`);
    }
    const callersDefault = defaultPolicyOf(this.#config.current, this.#projects.get(caller.project), caller);
    const mayGrant = (policy: string): boolean => policy === callersDefault || mayPick(caller, policy);
    for (const policy of request.policies ?? []) {
      if (policy !== ALL_POLICIES) findPolicy(this.#config.current, policy);
      if (!mayGrant(policy))
        throw new StockadeError('denied', `This key may not use the policy "${policy}", so it cannot grant it`);
    }
    if (minimumTier && caller.minimumTier && !isAtLeast(minimumTier, caller.minimumTier)) {
      throw new StockadeError(
        'denied',
        `This key's minimum tier is ${caller.minimumTier}, so it cannot make a key with a lower one`,
      );
    }
    if (isOperator(caller) && !this.#projects.has(project)) await this.#projects.set(caller, project, {});
    const isPeer = role === 'admin' && project === caller.project;
    const policies = request.policies ?? (isPeer ? caller.policies : USUAL_POLICIES.filter(mayGrant));
    const defaultPolicy = request.policies?.find((policy) => policy !== ALL_POLICIES) ?? caller.defaultPolicy;
    const expiry = Math.min(Date.now() + (expiresInMs ?? Infinity), caller.expiresAtMs ?? Infinity);
    const secret = newApiKey();
    const expiresAtMs = expiry === Infinity ? null : expiry;
    const fields = { project, name, role, policies, defaultPolicy, minimumTier, expiresAtMs };
    return { key: await this.#add(sha256(secret), fields, caller.id), secret };
  }

  async revoke(caller: Caller, id: string): Promise<Caller> {
    const key = this.list(caller).find((candidate) => candidate.id === id);
    if (!key) throw new StockadeError('not_found', `There is no key ${id}`, { hint: 'See "stockade keys ls".' });
    if (key.revokedAtMs !== null) return key;
    const lasting = this.list(caller).filter(
      (other) => isOperator(other) && other.revokedAtMs === null && other.expiresAtMs === null,
    );
    if (lasting.length === 1 && lasting[0] === key) {
      throw new StockadeError('denied', `${id} is the last key that can administer this server`, {
        hint: 'Make another admin key first.',
      });
    }
    await this.#audit.recordDurably({
      type: 'key.revoke',
      project: key.project,
      actor: caller.id,
      message: `Revoked the key ${id}`,
      details: { id },
    });
    key.revokedAtMs = Date.now();
    await this.#store.db.updateTable('keys').set({ revoked_at: key.revokedAtMs }).where('id', '=', id).execute();
    await this.#store.sync();
    return key;
  }

  async #add(
    hash: string,
    fields: Omit<Caller, 'id' | 'createdAtMs' | 'revokedAtMs'>,
    actor: string | undefined,
  ): Promise<Caller> {
    const key: Caller = { id: `k${randomHex(11)}`, ...fields, createdAtMs: Date.now(), revokedAtMs: null };
    const { id, project, name, role } = key;
    await this.#audit.recordDurably({
      type: 'key.create',
      project,
      actor,
      message: `Made the ${role} key ${id}`,
      details: { id, ...fields },
    });
    await this.#store.db
      .insertInto('keys')
      .values({
        ...{ id, hash, project, name, role },
        policies: JSON.stringify(key.policies),
        default_policy: key.defaultPolicy,
        minimum_tier: key.minimumTier,
        created_at: key.createdAtMs,
        expires_at: key.expiresAtMs,
      })
      .execute();
    await this.#store.sync();
    this.#byHash.set(hash, key);
    return key;
  }
}
