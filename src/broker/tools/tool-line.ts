import type { IncomingMessage } from 'node:http';
import type { ToolServer } from '../../config/tools-section.ts';
import { isObject } from '../../core/json-shape.ts';
import { type Post, type Poster, PostFailure, type PostTarget, postTargetOf } from '../../core/post.ts';
import { FIRST_PROJECT } from '../../core/roles.ts';
import { placed } from '../../gate/credentials.ts';
import { Scrubber } from '../../gate/scrubber.ts';
import type { Holder, Secrets } from '../../secrets/secrets.ts';

const MAX_REMEMBERED = 16;

/** The operator registered the server, so the secret is the operator's, whichever project calls. */
const OPERATOR: Holder = {
  id: 'tools',
  project: FIRST_PROJECT,
  policy: { name: 'tools' },
  owner: { id: 'tools', role: 'admin' },
  tokens: {},
};

/** The way to one registered server. It adds the credential, and knows what to keep out of the replies. */
export class ToolLine {
  readonly #server: ToolServer;
  readonly #post: Poster;
  readonly #secrets: Secrets;
  /** A server may give back later what it was sent before a renewal. */
  #sent: string[] = [];
  #scrubber: Scrubber | undefined;

  constructor(server: ToolServer, post: Poster, secrets: Secrets) {
    this.#server = server;
    this.#post = post;
    this.#secrets = secrets;
    // Some hosted servers take their key in the URL.
    if ('mcp' in server) {
      const { pathname, searchParams } = new URL(server.mcp.sensitive);
      for (const part of [...pathname.split('/'), ...searchParams.values()])
        if (part.length >= 20) this.#remember(part);
    }
  }

  async send<T>(post: Post, read: (reply: IncomingMessage) => Promise<T>): Promise<T> {
    const { credential, timeoutMs } = this.#server;
    let headers = Object.entries({ ...post.headers, 'Accept-Encoding': 'identity' });
    if (credential) {
      const { host, port } = postTargetOf(post.url) as PostTarget;
      const request = { source: { secret: credential.secret }, by: 'policy', host, port } as const;
      const value = credential.value?.sensitive ?? (await this.#secrets.credential(OPERATOR, request));
      this.#remember(value);
      if (credential.as === 'basic' && credential.user) this.#remember(`${credential.user}:${value}`);
      ({ headers } = placed({ headers, target: '' }, credential, value));
    }
    return this.#post({ timeoutMs, ...post, headers: Object.fromEntries(headers) }, (reply) => {
      const { statusCode = 0, headers } = reply;
      if (statusCode >= 300 && statusCode < 400)
        throw new PostFailure(
          `it answered ${statusCode}, and no redirect is followed; register the URL that it leads to`,
        );
      // Nothing could be scrubbed from it.
      if (!/^(identity)?$/i.test(headers['content-encoding'] ?? '')) throw new PostFailure('it compressed its reply');
      return read(reply);
    });
  }

  scrubbedBytes(bytes: Buffer): Buffer {
    return this.#scrubber ? Buffer.from(this.#scrubber.text(bytes.toString('latin1')), 'latin1') : bytes;
  }

  /** For text, or parsed JSON of bounded depth. */
  scrubbed<T>(value: T): T {
    const scrubber = this.#scrubber;
    if (!scrubber) return value;
    const scrub = (inner: unknown): unknown => {
      if (Array.isArray(inner)) return inner.map(scrub);
      if (isObject(inner)) return Object.fromEntries(Object.entries(inner).map((entry) => entry.map(scrub)));
      if (typeof inner !== 'string' && typeof inner !== 'number') return inner;
      const bytes = Buffer.from(String(inner)).toString('latin1');
      const masked = scrubber.text(bytes);
      return masked === bytes ? inner : Buffer.from(masked, 'latin1').toString();
    };
    return scrub(value) as T;
  }

  #remember(secret: string): void {
    if (this.#sent.includes(secret)) return;
    this.#sent = [secret, ...this.#sent].slice(0, MAX_REMEMBERED);
    this.#scrubber = new Scrubber(this.#sent);
  }
}
