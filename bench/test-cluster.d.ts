/** What the benchmark uses of test/heavy/cluster/release.ts, which has no annotations. */
declare module '#test-cluster' {
  import type { IncomingMessage } from 'node:http';
  import type { TestServer } from '#test-server';

  export interface Kubernetes {
    open(method: string, path: string): Promise<IncomingMessage>;
    api<T>(method: string, path: string, body?: object): Promise<T>;
  }

  export class Release extends TestServer {
    readonly kubernetes: Kubernetes;
    readonly image: string;
    constructor(options: { values: object });
    install(): Promise<void>;
    poolsFull(): Promise<void>;
    slots(): string[];
  }
}
