import { type Caller, hasLapsed } from '../access/caller.ts';
import type { Keys } from '../access/keys.ts';
import { StockadeError } from '../core/errors.ts';
import type { Secrets } from '../secrets/secrets.ts';
import type { Volume } from './volume.ts';

const contextOf = (volumeId: string): string => `volume token ${volumeId}`;

/** A token is the id of the key that asked for it, sealed for one volume. So none is stored, and each ends with its key. */
export class VolumeTokens {
  readonly #secrets: Secrets;
  readonly #keys: Keys;

  constructor(secrets: Secrets, keys: Keys) {
    this.#secrets = secrets;
    this.#keys = keys;
  }

  issue(caller: Caller, volume: Volume): string {
    return this.#secrets.seal(caller.id, contextOf(volume.id));
  }

  /** The key that the token stands for. */
  authenticate(volumeId: string, token: string | undefined): Caller {
    const key = token ? this.#keyOf(volumeId, token) : undefined;
    if (key && !hasLapsed(key)) return key;
    const why = key
      ? `The token was given to the API key ${key.id}, which has been revoked or has expired`
      : "The bearer token is missing, or is not this volume's";
    throw new StockadeError('unauthenticated', why, { hint: 'Get one with Volume.connect.' });
  }

  #keyOf(volumeId: string, token: string): Caller | undefined {
    try {
      return this.#keys.find(this.#secrets.unseal(token, contextOf(volumeId)));
    } catch {
      return undefined;
    }
  }
}
