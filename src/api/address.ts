import type { IncomingMessage } from 'node:http';
import type { ServeSettings } from '../config/serve-section.ts';

/** Where others reach this server. It is the source of every URL that the server gives out. */
export class PublicAddress {
  /** Set once the server listens. */
  port = 0;

  // biome-ignore lint/complexity/noUselessConstructor: not built yet
  constructor(_settings: ServeSettings) {}

  get url(): string {
    return `http://127.0.0.1:${this.port}`;
  }

  /** What E2B's clients put after `<port>-<id>.`. */
  previewDomain({ headers }: IncomingMessage): string {
    return `sbx.localhost${/:\d+$/.exec(headers.host ?? '')?.[0] ?? ''}`;
  }
}
