import type { Deployment, DeploymentDetails, DeployOrder } from '../core/deployment-api.ts';
import type { Frame } from '../core/frames.ts';
import type { SessionNotice } from '../core/session-shapes.ts';
import { ADMIN, type ApiClient, type Call, connectionLost } from './api-client.ts';
import type { Link } from './previews.ts';

/** What an app or its build wrote, or what Stockade says of it. */
export type DeploymentOutput = { type: 'stdout' | 'stderr'; bytes: Buffer } | { type: 'notice'; notice: SessionNotice };

export interface ChangeOptions {
  /** Gets the output of the build and of the starting version, and notices, such as `approval.request`. */
  onProgress?(output: DeploymentOutput): unknown;
  /** Cancels the change, unless it has been made. */
  signal?: AbortSignal;
}

export interface LogOptions {
  /** A position in the log. A negative one counts bytes from its end. Default: all that is kept. */
  from?: number;
  /** Go on until the deployment is removed. */
  follow?: boolean;
  signal?: AbortSignal;
}

const pathOf = (name: string, rest = ''): string => `${ADMIN}/deployments/${encodeURIComponent(name)}${rest}`;

function outputOf(frame: Frame): DeploymentOutput | undefined {
  if ('bytes' in frame) return { type: frame.kind === 'data' ? 'stdout' : 'stderr', bytes: frame.bytes };
  const notice = frame.value as SessionNotice;
  return frame.kind === 'message' && 'type' in notice ? { type: 'notice', notice } : undefined;
}

/** Servers that Stockade keeps up, each at an address that does not change. */
export class Deployments {
  readonly #api: ApiClient;

  constructor(api: ApiClient) {
    this.#api = api;
  }

  /** Resolves when the new version serves. If it fails, the one before serves on. */
  deploy(order: DeployOrder, options?: ChangeOptions): Promise<Deployment> {
    return this.#change(`${ADMIN}/deployments`, order, options);
  }

  /** Stores a tar, plain or gzipped, and gives what `directory.upload` takes. */
  async upload(tar: NonNullable<Call['body']> | Buffer): Promise<string> {
    const id = Buffer.from(crypto.getRandomValues(new Uint8Array(32))).toString('hex');
    const headers = { 'Content-Type': 'application/octet-stream' };
    await this.#api.call('PUT', `${ADMIN}/uploads/${id}`, { headers, body: Buffer.isBuffer(tar) ? [tar] : tar });
    return id;
  }

  /** Default: to the version before. */
  rollback(name: string, version?: number, options?: ChangeOptions): Promise<Deployment> {
    return this.#change(pathOf(name, '/rollback'), { version }, options);
  }

  restart(name: string, options?: ChangeOptions): Promise<Deployment> {
    return this.#change(pathOf(name, '/restart'), undefined, options);
  }

  list(): Promise<Deployment[]> {
    return this.#api.call('GET', `${ADMIN}/deployments`);
  }

  get(name: string): Promise<DeploymentDetails> {
    return this.#api.call('GET', pathOf(name));
  }

  remove(name: string): Promise<void> {
    return this.#api.call('DELETE', pathOf(name));
  }

  /** What a request carries in `E2B-Traffic-Access-Token`. With `rotate` it is a new one, and the old one stops working. */
  async token(name: string, { rotate = false } = {}): Promise<string> {
    return (await this.#api.call<{ token: string }>(rotate ? 'POST' : 'GET', pathOf(name, '/token'))).token;
  }

  /** Lets one browser in. It works once. */
  link(name: string, path?: string): Promise<Link> {
    return this.#api.call('POST', pathOf(name, '/links'), { json: { path } });
  }

  async *logs(name: string, { from, follow = false, signal }: LogOptions = {}): AsyncGenerator<DeploymentOutput> {
    const call = { query: { from, follow: String(follow) }, signal };
    for await (const frame of await this.#api.frames('GET', pathOf(name, '/logs'), call)) {
      const output = outputOf(frame);
      if (output) yield output;
    }
  }

  async #change(path: string, json: unknown, { onProgress, signal }: ChangeOptions = {}): Promise<Deployment> {
    if (!onProgress) return this.#api.call('POST', path, { json, signal });
    for await (const frame of await this.#api.frames('POST', path, { json, signal, query: { progress: 'true' } })) {
      if (frame.kind === 'done') return frame.value as Deployment;
      const output = outputOf(frame);
      if (output) await onProgress(output);
    }
    throw connectionLost();
  }
}
