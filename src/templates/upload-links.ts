import { type Caller, hasLapsed } from '../access/caller.ts';
import { StockadeError } from '../core/errors.ts';
import { randomHex, sha256 } from '../core/ids.ts';

export interface UploadLink {
  issuer: Caller;
  template: string;
  hash: string;
}

const LIFETIME_MS = 3_600_000;
const MAX_PER_PROJECT = 4000;

/** The right to store one upload without a key. It lasts no longer than the key that asked for it, or the server. */
export class UploadLinks {
  readonly #links = new Map<string, UploadLink & { expiresAtMs: number }>();
  /** The hashes of each project's secrets, oldest first. */
  readonly #issued = new Map<string, string[]>();

  /** Past the limit, the project's oldest stops working. */
  issue(link: UploadLink): string {
    const secret = randomHex(40);
    const issued = this.#issued.get(link.issuer.project) ?? [];
    this.#issued.set(link.issuer.project, issued);
    if (issued.push(sha256(secret)) > MAX_PER_PROJECT) this.#links.delete(issued.shift() as string);
    this.#links.set(sha256(secret), { ...link, expiresAtMs: Date.now() + LIFETIME_MS });
    return secret;
  }

  present(secret: string): UploadLink {
    const link = this.#links.get(sha256(secret));
    if (link && Date.now() < link.expiresAtMs && !hasLapsed(link.issuer)) return link;
    throw new StockadeError('unauthenticated', 'The upload URL is not one of this server, or has expired', {
      hint: 'Start the build again.',
    });
  }
}
