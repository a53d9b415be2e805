import type { AuditLog } from '../audit/audit-log.ts';
import type { Config } from '../config/config.ts';
import type { LiveConfig } from '../config/live-config.ts';
import type { Logger } from '../core/logger.ts';
import type { Role } from '../core/roles.ts';
import type { CredentialRequest, Leaf } from '../gate/outside.ts';
import type { Store } from '../store/store.ts';
import { GateAuthority, LoopbackAuthority } from './authorities.ts';
import { Catalogue } from './catalogue.ts';
import { deny, Entitlements } from './entitlements.ts';
import { IdentityTokens } from './identity.ts';
import { Renewals } from './renewals.ts';
import type { Actor, Secret } from './secret.ts';
import { SecretShelf } from './secret-shelf.ts';
import { Vault } from './vault.ts';

export interface SecretsParts {
  config: LiveConfig;
  store: Store;
  audit: AuditLog;
  log: Logger;
  stateDir: string;
  /** The URL at which others reach this server. It is known once the server listens. */
  publicUrl(): string;
}

/** The sandbox that a value is for. */
export interface Holder {
  id: string;
  project: string;
  policy: { name: string };
  /** The key that made the sandbox, or last set its network. */
  owner: { id: string; role: Role };
  /** As the caller named them in E2B's `iam`. */
  tokens: Record<string, { audience: string }>;
}

export const ROTATABLE = ['master', 'ca', 'identity'] as const;

const ownerOf = ({ project, owner }: Pick<Holder, 'project' | 'owner'>): Actor => ({ ...owner, project });

/** A line break would end the header, and let the rest of the value pass for another. */
function fitForHeader(value: string, what: string): string {
  return /[^\t -~\u0080-\uffff]/.test(value)
    ? deny(`${what} holds a line break or another control character, which cannot go in a request`)
    : value;
}

/** The control plane's side of all that a sandbox uses and must not see. */
export class Secrets {
  /** The gate's CA. It is made on first use. */
  readonly gateAuthority: GateAuthority;
  readonly catalogue: Catalogue;
  readonly identity: IdentityTokens;
  readonly #parts: SecretsParts;
  readonly #vault: Vault;
  readonly #shelf: SecretShelf;
  readonly #entitlements: Entitlements;
  readonly #renewals: Renewals;
  readonly #loopback: LoopbackAuthority;

  static async open(parts: SecretsParts): Promise<Secrets> {
    const { config, store, audit, stateDir } = parts;
    const vault = await Vault.open(store, audit, stateDir, config.current.secrets);
    config.onChange(({ secrets }) => vault.follow(secrets));
    const shelf = new SecretShelf(store, vault);
    await shelf.load();
    return new Secrets(parts, vault, shelf);
  }

  private constructor(parts: SecretsParts, vault: Vault, shelf: SecretShelf) {
    const { config, audit, publicUrl } = parts;
    this.#parts = parts;
    this.#vault = vault;
    this.#shelf = shelf;
    this.#entitlements = new Entitlements(shelf, config);
    this.catalogue = new Catalogue(shelf, this.#entitlements, audit);
    this.#renewals = new Renewals({ shelf, catalogue: this.catalogue, config, audit });
    this.identity = new IdentityTokens(vault, publicUrl);
    this.gateAuthority = new GateAuthority(vault);
    this.#loopback = new LoopbackAuthority(vault);
  }

  /** The value for one request. It throws `denied`, with a reason fit for the guest, if it may not go to that host. */
  async credential(holder: Holder, request: CredentialRequest): Promise<string> {
    const { source, by } = request;
    if ('secret' in source) {
      const secret =
        by === 'policy'
          ? this.#entitlements.forPolicy(holder.project, source.secret, request)
          : this.#entitlements.forCaller(ownerOf(holder), source.secret, request);
      const value = await this.#valueOf(secret);
      // It may have been deleted or set anew during a renewal.
      if (!this.#shelf.isCurrent(secret)) return this.credential(holder, request);
      return fitForHeader(value, `The secret "${secret.name}"`);
    }
    if ('token' in source) {
      const token = Object.hasOwn(holder.tokens, source.token) ? holder.tokens[source.token] : undefined;
      const { audience } = token ?? deny(`The sandbox was not made with an identity token "${source.token}"`);
      this.requireAudience(holder, audience);
      return this.#mint(holder, audience, 'caller');
    }
    if (by !== 'policy') deny("Only a policy's rule may use this credential");
    if ('audience' in source) return this.#mint(holder, source.audience, 'policy');
    const login = this.#parts.config.current.logins[source.login]?.sensitive;
    return fitForHeader(login ?? deny("The host's settings no longer have a login for this registry"), 'The login');
  }

  /** Throws unless this key's rules may send this secret to all that `hostPattern`, a name or `*.name`, matches. */
  requireUsable(holder: Pick<Holder, 'project' | 'owner'>, secret: string, hostPattern: string): void {
    this.#entitlements.forCaller(ownerOf(holder), secret, { host: hostPattern });
  }

  /** Throws unless this key's rules may have identity tokens for this audience. */
  requireAudience(holder: Pick<Holder, 'project' | 'owner'>, audience: string): void {
    this.#entitlements.requireAudience(ownerOf(holder), audience);
  }

  /** Throws if this config, put in force by a reload, has a master key that cannot take over. */
  checkConfig({ secrets }: Config): void {
    this.#vault.check(secrets);
  }

  /** For a review to look for. Nothing is renewed. */
  storedValues(): { name: string; value: string }[] {
    return this.#shelf.list(undefined).flatMap((secret) => {
      const { value, clientSecret } = this.#shelf.contentsOf(secret);
      return [value, clientSecret ?? []].flat().map((text) => ({ name: secret.name, value: text }));
    });
  }

  /** For what other parts store. Sealed text still opens after the master key has been rotated. */
  seal(text: string, context: string): string {
    return this.#vault.seal(text, context);
  }

  unseal(sealed: string, context: string): string {
    return this.#vault.unseal(sealed, context);
  }

  /** For a backup's key. It also says whether the master key is kept outside the data directory. */
  sealWithMasterKey(text: string, context: string): { sealed: string; isKeyOutside: boolean } {
    return { sealed: this.#vault.sealWithMasterKey(text, context), isKeyOutside: this.#vault.isMasterKeyOutside };
  }

  /** For an import. What either server has sealed then opens with this one's master key. */
  shareKeysWith(imported: Store, itsMasterKey: string): Promise<void> {
    return this.#vault.shareKeysWith(imported, itsMasterKey);
  }

  /** For the server's own port on loopback. Its CA can sign for `localhost`, names under it and loopback addresses only. */
  loopbackCertificate(): Promise<Leaf & { root: string }> {
    return this.#loopback.issue();
  }

  /** Replaces one of the server's own keys. Only an operator may ask for that. */
  async rotate(key: (typeof ROTATABLE)[number], actor: string): Promise<void> {
    if (key === 'master') return this.#vault.rotate(actor);
    const message = `Rotated ${key === 'ca' ? "the gate's CA" : 'the key that signs identity tokens'}`;
    await this.#parts.audit.recordDurably({ type: 'secret.rotate', actor, message, details: { key } });
    await (key === 'ca' ? this.gateAuthority : this.identity).rotate();
  }

  /** Call before the audit log and the store are closed. */
  close(): Promise<void> {
    return this.#renewals.settle();
  }

  #valueOf(secret: Secret): string | Promise<string> {
    return secret.renewal ? this.#renewals.tokenOf(secret, secret.renewal) : this.#shelf.contentsOf(secret).value;
  }

  #mint({ id, project, policy }: Holder, audience: string, by: CredentialRequest['by']): Promise<string> {
    return this.identity.mint(audience, { project, sandbox: id, policy: policy.name, granted_by: by });
  }
}
