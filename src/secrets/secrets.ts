import type { AuditLog } from '../audit/audit-log.ts';
import type { LiveConfig } from '../config/live-config.ts';
import { StockadeError } from '../core/errors.ts';
import type { Logger } from '../core/logger.ts';
import type { CredentialRequest, Leaf } from '../gate/outside.ts';
import type { Store } from '../store/store.ts';
import { GateAuthority, LoopbackAuthority } from './authorities.ts';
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
  owner: { id: string; role: 'runner' | 'approver' | 'admin' };
  /** As the caller named them in E2B's `iam`. */
  tokens: Record<string, { audience: string }>;
}

const unbuilt = (): never => {
  throw new StockadeError('not_implemented', 'Secrets are not built');
};

export class Secrets {
  /** The gate's CA. It is made on first use. */
  readonly gateAuthority: GateAuthority;
  readonly #vault: Vault;
  readonly #loopback: LoopbackAuthority;

  static async open({ config, store, audit, stateDir }: SecretsParts): Promise<Secrets> {
    const vault = await Vault.open(store, audit, stateDir, config.current.secrets);
    config.onChange(({ secrets }) => vault.follow(secrets));
    return new Secrets(vault);
  }

  private constructor(vault: Vault) {
    this.#vault = vault;
    this.gateAuthority = new GateAuthority(vault);
    this.#loopback = new LoopbackAuthority(vault);
  }

  /** The value for one request. It throws `denied`, with a reason fit for the guest, if it may not go to that host. */
  async credential(_holder: Holder, _request: CredentialRequest): Promise<string> {
    return unbuilt();
  }

  /** Throws unless this key's rules may send this secret to all that `hostPattern`, a name or `*.name`, matches. */
  requireUsable(_holder: Pick<Holder, 'project' | 'owner'>, _secret: string, _hostPattern: string): void {
    unbuilt();
  }

  /** For what other parts store. Sealed text still opens after the master key has been rotated. */
  seal(text: string, context: string): string {
    return this.#vault.seal(text, context);
  }

  unseal(sealed: string, context: string): string {
    return this.#vault.unseal(sealed, context);
  }

  /** For the server's own port on loopback. Its CA can sign for `localhost`, names under it and loopback addresses only. */
  loopbackCertificate(): Promise<Leaf & { root: string }> {
    return this.#loopback.issue();
  }
}
