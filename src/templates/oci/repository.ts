import { setTimeout as sleep } from 'node:timers/promises';
import { StockadeError } from '../../core/errors.ts';
import { formatImageReference, type ImageReference } from '../../core/image-reference.ts';
import { readReply } from '../../core/post.ts';
import type { RegistryLogin } from '../../core/registry-login.ts';
import { formatDuration } from '../../core/units.ts';
import { digestOf, requireDigest } from './digests.ts';
import { MAX_DOCUMENT_BYTES, requireDocumentSize } from './documents.ts';
import type { Answer, Asking, ImageHosts } from './image-hosts.ts';
import { askForBearer, basicOf, bearerChallengeOf } from './logins.ts';
import { type BlobSource, type Descriptor, type FoundImage, MANIFEST_TYPES, readImage } from './manifest.ts';

const FOR_MANIFEST = { headers: { Accept: MANIFEST_TYPES.join(', ') }, timeoutMs: 30_000 };
const RETRY_DELAYS_MS = [0, 200, 1000];

/** One repository of a registry, for the length of one pull. No error quotes the registry, which could echo a login. */
export class Repository implements BlobSource {
  readonly #reference: ImageReference;
  readonly #name: string;
  readonly #hosts: ImageHosts;
  readonly #login: RegistryLogin | undefined;
  #basic: string | undefined;
  #authorization: string | undefined;

  constructor(reference: ImageReference, hosts: ImageHosts, login: RegistryLogin | undefined) {
    this.#reference = reference;
    this.#name = reference.digest ?? reference.tag ?? 'latest';
    this.#hosts = hosts;
    this.#login = login;
    // A registry that can be impersonated could name any token service.
    if (login) hosts.requireFitForLogin(new URL(hosts.origin));
  }

  /** What the registry says that the reference leads to, if it says. Docker Hub does not count this as a pull. */
  async claimedDigest(): Promise<string | undefined> {
    const answer = await this.#ask(`manifests/${this.#name}`, { ...FOR_MANIFEST, method: 'HEAD' });
    if (answer.status !== 200 && answer.status !== 405) throw this.#refusal(answer);
    return answer.reply.destroy().headers['docker-content-digest'] as string | undefined;
  }

  /** The digest is that of the bytes that came, whatever the registry claims. */
  async find(): Promise<FoundImage> {
    const top = await this.manifest(this.#name);
    if (this.#reference.digest) requireDigest(top, this.#reference.digest);
    return { digest: digestOf(top), contents: () => readImage(top, this) };
  }

  async manifest(name: string): Promise<Buffer> {
    const answer = await this.#ask(`manifests/${name}`, FOR_MANIFEST);
    if (answer.status !== 200) throw this.#refusal(answer, name);
    try {
      requireDocumentSize(Number(answer.reply.headers['content-length'] ?? 0), 'manifest');
      return await readReply(answer.reply, MAX_DOCUMENT_BYTES);
    } catch (error) {
      answer.reply.destroy();
      throw this.#hosts.explain(answer.url, error);
    }
  }

  /** A download that fails goes on from where it was. */
  async *blob({ digest }: Descriptor): AsyncGenerator<Buffer> {
    let received = 0;
    for (let failures = 0; ; failures++) {
      let url = new URL(this.#hosts.origin);
      try {
        const answer = await this.#ask(`blobs/${digest}`, { headers: received ? { Range: `bytes=${received}-` } : {} });
        if (answer.status !== 200 && answer.status !== 206) throw this.#refusal(answer, digest);
        url = answer.url;
        let position = answer.status === 206 ? received : 0;
        for await (const chunk of answer.reply as AsyncIterable<Buffer>) {
          const fresh = chunk.subarray(received - position);
          position += chunk.length;
          received += fresh.length;
          yield fresh;
        }
        return;
      } catch (cause) {
        const error = this.#hosts.explain(url, cause);
        if (!isOutage(error) || failures === RETRY_DELAYS_MS.length) throw error;
        await sleep(RETRY_DELAYS_MS[failures]);
      }
    }
  }

  /** Answers a challenge once. A token may lapse in the middle of a pull, so any request can meet one. */
  async #ask(path: string, asking: Asking): Promise<Answer> {
    const url = new URL(`/v2/${this.#reference.repository}/${path}`, this.#hosts.origin);
    const send = (): Promise<Answer> => this.#hosts.ask(url, { ...asking, authorization: this.#authorization });
    const answer = await send();
    if (answer.status !== 401 || answer.url.origin !== url.origin) return answer;
    const challenge = bearerChallengeOf(answer.reply.destroy().headers['www-authenticate'] ?? '');
    this.#basic ??= this.#login && (await basicOf(this.#login, this.#hosts));
    const scope = challenge?.scope ?? `repository:${this.#reference.repository}:pull`;
    const granted = challenge ? await askForBearer({ ...challenge, scope }, this.#basic, this.#hosts) : this.#basic;
    if (typeof granted === 'object') throw this.#refusal(granted);
    if (granted === this.#authorization) return answer;
    this.#authorization = granted;
    return send();
  }

  #refusal({ reply, status, url }: Answer, part?: string): StockadeError {
    reply.destroy();
    const { registry } = this.#reference;
    const image = formatImageReference(this.#reference);
    if (status === 429) {
      const seconds = Number(/^\d{1,6}$/.exec(reply.headers['retry-after'] ?? '')?.[0]);
      const wait = seconds ? `Try again in ${formatDuration(seconds * 1000)}` : 'Try again later';
      const hint = `${wait}${this.#login ? '' : ', or give a login, which often has a higher limit'}.`;
      return new StockadeError('exhausted', `The registry ${registry} is limiting the rate of pulls`, { hint });
    }
    const isPart = part !== undefined && part !== this.#name;
    if (status === 404) {
      return isPart
        ? new StockadeError('not_found', `The registry lacks ${part}, a part of ${image}`, { hint: 'Push it again.' })
        : new StockadeError('not_found', `There is no image ${image}`, { hint: 'Check its name and its tag.' });
    }
    const isBlobStore = isPart && url.origin !== this.#hosts.origin;
    if ((status !== 401 && status !== 403) || isBlobStore) return this.#hosts.failure(url, `it answered ${status}`);
    // Many registries do not tell a repository that is missing from one that is private.
    return this.#login
      ? new StockadeError('denied', `The registry refused the login for ${image} (${status}, unauthorized)`, {
          hint: 'Check the login, that it may read this repository, and the name.',
        })
      : new StockadeError('denied', `The image ${image} needs a login, or does not exist (${status}, unauthorized)`, {
          hint: 'Check its name, or give a login for its registry.',
        });
  }
}

/** The registry gave no verdict, and may give one later. */
export function isOutage(error: unknown): boolean {
  return error instanceof StockadeError && error.code === 'unavailable';
}
