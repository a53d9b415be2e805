import { isDeepStrictEqual } from 'node:util';
import type { LiveConfig } from '../../config/live-config.ts';
import type { ToolServer } from '../../config/tools-section.ts';
import { posterFor } from '../../gate/poster.ts';
import { entryOf } from '../../policy/memo.ts';
import type { Sandbox } from '../../sandboxes/sandbox.ts';
import type { Secrets } from '../../secrets/secrets.ts';
import { httpUpstream } from './http-upstream.ts';
import { McpUpstream } from './mcp-upstream.ts';
import { ToolLine } from './tool-line.ts';
import type { Upstream } from './upstream.ts';

export type User = Sandbox | 'operator';

interface Registered {
  server: ToolServer;
  open(): Upstream;
  users: Map<User, Upstream>;
}

/** The registered servers. No two sandboxes share a session with one, and each ends with its sandbox. */
export class Upstreams {
  readonly #registered = new Map<string, Registered>();
  readonly #followed = new WeakSet<Sandbox>();
  readonly #lineTo: (server: ToolServer) => ToolLine;

  constructor(config: LiveConfig, secrets: Secrets) {
    const post = posterFor(() => config.current.gate);
    this.#lineTo = (server) => new ToolLine(server, post, secrets);
    this.#follow(config.current.tools);
    config.onChange(({ tools }) => this.#follow(tools));
  }

  get servers(): ToolServer[] {
    return [...this.#registered.values()].map(({ server }) => server);
  }

  /** The same object for as long as a reload changes nothing of it. */
  find(name: string): ToolServer | undefined {
    return this.#registered.get(name)?.server;
  }

  of(user: User, { name }: ToolServer): Upstream {
    const { users, open } = this.#registered.get(name) as Registered;
    if (user !== 'operator' && user.gone) throw user.gone;
    if (user !== 'operator' && !this.#followed.has(user)) {
      this.#followed.add(user);
      user.onEnd(() => this.#release(user));
    }
    return entryOf(users, user, open);
  }

  async close(): Promise<void> {
    await Promise.all([...this.#registered.values()].map(closeAll));
  }

  #release(user: User): void {
    for (const { users } of this.#registered.values()) {
      void users.get(user)?.close();
      users.delete(user);
    }
  }

  #follow(servers: ToolServer[]): void {
    for (const [name, registered] of this.#registered) {
      if (servers.some((server) => isDeepStrictEqual(server, registered.server))) continue;
      this.#registered.delete(name);
      void closeAll(registered);
    }
    for (const server of servers) entryOf(this.#registered, server.name, () => this.#register(server));
  }

  #register(server: ToolServer): Registered {
    const line = this.#lineTo(server);
    if ('mcp' in server) return { server, users: new Map(), open: () => new McpUpstream(server, line) };
    const shared = httpUpstream(server, line);
    return { server, users: new Map(), open: () => shared };
  }
}

const closeAll = ({ users }: Registered): Promise<unknown> =>
  Promise.all([...users.values()].map((one) => one.close()));
