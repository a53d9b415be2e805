import type { AuditLog } from '../audit/audit-log.ts';
import type { SecretsSettings } from '../config/secrets-section.ts';
import { StockadeError } from '../core/errors.ts';
import { Semaphore } from '../core/semaphore.ts';
import type { Store } from '../store/store.ts';
import { decrypt, encrypt, newKey } from './cipher.ts';
import { syncAndErase } from './erase.ts';
import { MasterKeyFile } from './master-key-file.ts';

const DATA_KEYS = 'data-keys';

function wrongKey({ masterKey }: SecretsSettings): StockadeError {
  return masterKey
    ? new StockadeError('invalid_argument', 'This master key is not the one that the data directory is sealed with', {
        hint: 'Give the right one. To change keys, give the old one too, in secrets.previousMasterKeyFile or STOCKADE_PREVIOUS_MASTER_KEY.',
      })
    : new StockadeError('invalid_argument', 'The master key that the data directory is sealed with is missing', {
        hint: 'Give it in secrets.masterKeyFile or STOCKADE_MASTER_KEY, or restore state/master.key.',
      });
}

async function readSealed({ db }: Store, name: string): Promise<string | undefined> {
  return (await db.selectFrom('sealed_keys').select('sealed').where('name', '=', name).executeTakeFirst())?.sealed;
}

/** A cluster's signing key follows from its master key, so its audit log would take a wrong one for forgery. */
export async function requireClusterKey(
  store: Store,
  { masterKey, previousMasterKey }: SecretsSettings,
): Promise<void> {
  const wrapped = await readSealed(store, DATA_KEYS);
  if (!wrapped || [masterKey, previousMasterKey].some((key) => key && decrypt(key.sensitive, wrapped, DATA_KEYS)))
    return;
  throw new StockadeError(
    'invalid_argument',
    "This master key is not the one that the cluster's database is sealed with",
    {
      hint: 'Give all replicas the right one. To change keys, give the old one too, in STOCKADE_PREVIOUS_MASTER_KEY.',
    },
  );
}

/**
 * Seals with the newest data key, and keeps all of them under the master key. Each new master key brings a new data key,
 * so an old one, even with an old copy of the database, opens nothing that was sealed after its time.
 */
export class Vault {
  readonly #store: Store;
  readonly #audit: AuditLog;
  readonly #file: MasterKeyFile;
  readonly #turns = new Semaphore(1);
  #dataKeys: string[] = [];
  #masterKey: string | undefined;
  #isOutside = false;

  private constructor(store: Store, audit: AuditLog, stateDir: string) {
    this.#store = store;
    this.#audit = audit;
    this.#file = new MasterKeyFile(stateDir);
  }

  static async open(store: Store, audit: AuditLog, stateDir: string, settings: SecretsSettings): Promise<Vault> {
    const vault = new Vault(store, audit, stateDir);
    const wrapped = await readSealed(store, DATA_KEYS);
    if (wrapped !== undefined) vault.#unwrap(wrapped, settings);
    await vault.#adopt(settings);
    return vault;
  }

  seal(text: string, context: string): string {
    return `${this.#dataKeys.length - 1}.${encrypt(this.#dataKeys.at(-1) as string, text, context)}`;
  }

  unseal(sealed: string, context: string): string {
    const [index, body = ''] = sealed.split('.');
    // An import puts another server's keys first, and so moves up those that were here.
    for (const key of this.#dataKeys.slice(Number(index))) {
      const text = decrypt(key, body, context);
      if (text !== undefined) return text;
    }
    throw new StockadeError('internal', 'A sealed value in the database has been changed, and cannot be opened');
  }

  /** For what must open with the master key alone, and no database. A rotation does not carry it over. */
  sealWithMasterKey(text: string, context: string): string {
    return encrypt(this.#masterKey as string, text, context);
  }

  /** Leaves another server's database with its data keys and ours under our master key, and a new one that only that opens. */
  async shareKeysWith(other: Store, itsMasterKey: string): Promise<void> {
    const itsKeys = decrypt(itsMasterKey, (await readSealed(other, DATA_KEYS)) ?? '', DATA_KEYS);
    if (itsKeys === undefined)
      throw new StockadeError('invalid_argument', "This master key does not open the backup's database");
    const all = JSON.stringify([...JSON.parse(itsKeys), ...this.#dataKeys, newKey()]);
    const sealed = this.sealWithMasterKey(all, DATA_KEYS);
    await other.db.updateTable('sealed_keys').set({ sealed }).where('name', '=', DATA_KEYS).execute();
  }

  get isMasterKeyOutside(): boolean {
    return this.#isOutside;
  }

  /** One of the server's own keys, as it was given to `keep`. */
  async kept<T>(name: string): Promise<T | undefined> {
    const sealed = await readSealed(this.#store, name);
    return sealed === undefined ? undefined : JSON.parse(this.unseal(sealed, name));
  }

  async keep(name: string, value: unknown): Promise<void> {
    await this.#upsert(name, this.seal(JSON.stringify(value), name));
    await syncAndErase(this.#store);
  }

  /** Throws if a reload with these settings would have to be refused. */
  check(settings: SecretsSettings): void {
    if (settings.masterKey && !this.#keysAtHand(settings).includes(this.#masterKey as string)) throw wrongKey(settings);
  }

  /** For a reload. One that names no key keeps the key in force: it may come from a shell that lacks the variable. */
  follow(settings: SecretsSettings): Promise<void> {
    return this.#turns.run(async () => {
      this.check(settings);
      if (this.#keysAtHand(settings).includes(this.#masterKey as string)) await this.#adopt(settings);
    });
  }

  rotate(actor: string): Promise<void> {
    return this.#turns.run(async () => {
      if (!this.#isOutside) return this.#rewrap(undefined, actor);
      throw new StockadeError(
        'invalid_argument',
        'The master key comes from outside, so the server cannot replace it',
        {
          hint: 'Name the new one in secrets.masterKeyFile and this one in secrets.previousMasterKeyFile, and run "stockade reload". In a cluster, restart the replicas instead.',
        },
      );
    });
  }

  #keysAtHand({ masterKey, previousMasterKey }: SecretsSettings): string[] {
    return [masterKey?.sensitive ?? [], previousMasterKey?.sensitive ?? [], this.#file.keys()].flat();
  }

  #unwrap(wrapped: string, settings: SecretsSettings): void {
    for (const key of this.#keysAtHand(settings)) {
      const text = decrypt(key, wrapped, DATA_KEYS);
      if (text === undefined) continue;
      this.#masterKey = key;
      this.#dataKeys = JSON.parse(text);
      return;
    }
    throw wrongKey(settings);
  }

  /** Moves to the key that the settings ask for, or finishes a move that a crash cut short. */
  async #adopt({ masterKey }: SecretsSettings): Promise<void> {
    const outside = masterKey?.sensitive;
    const wanted = outside ? [outside] : this.#file.keys();
    if (this.#masterKey && wanted.includes(this.#masterKey)) this.#settle(outside !== undefined);
    else await this.#rewrap(outside, undefined);
  }

  /** Without an outside key it makes one. The key is on disk before anything depends on it. */
  async #rewrap(outside: string | undefined, actor: string | undefined): Promise<void> {
    if (this.#masterKey) {
      const message = `Rotated the master key, which is now ${outside ? 'outside' : 'in'} the data directory`;
      await this.#audit.recordDurably({ type: 'secret.rotate', actor, message, details: { key: 'master' } });
      // After a rotation that failed late, the key in force may still be the proposed one.
      if (!this.#isOutside) this.#file.keepOnly(this.#masterKey);
    }
    // A key that is found with no database may belong to one that has been moved away, and will be back.
    const found = this.#masterKey ? undefined : this.#file.keys().find((key) => /^[\da-f]{64}$/.test(key));
    const masterKey = outside ?? found ?? newKey();
    if (!outside) this.#file.propose(masterKey);
    const dataKeys = [...this.#dataKeys, newKey()];
    await this.#upsert(DATA_KEYS, encrypt(masterKey, JSON.stringify(dataKeys), DATA_KEYS));
    this.#masterKey = masterKey;
    this.#dataKeys = dataKeys;
    await (dataKeys.length > 1 ? syncAndErase(this.#store) : this.#store.sync());
    this.#settle(outside !== undefined);
  }

  #settle(isOutside: boolean): void {
    this.#isOutside = isOutside;
    this.#file.keepOnly(isOutside ? undefined : this.#masterKey);
  }

  async #upsert(name: string, sealed: string): Promise<void> {
    await this.#store.db
      .insertInto('sealed_keys')
      .values({ name, sealed })
      .onConflict((conflict) => conflict.column('name').doUpdateSet({ sealed }))
      .execute();
  }
}
