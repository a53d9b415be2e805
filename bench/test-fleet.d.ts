/** What the benchmark uses of test/support, which has no annotations. */
declare module '#test-support/postgres.ts' {
  export function startPostgres(
    settings: Record<string, string>,
  ): Promise<{ url: string; createDatabase(): Promise<string>; stop(): Promise<void> }>;
}

declare module '#test-support/s3.ts' {
  export class S3Mock {
    static start(): Promise<S3Mock>;
    readonly url: string;
    readonly region: string;
    readonly env: Record<string, string>;
    close(): void;
  }
}

declare module '#test-support/simulated-worker.ts' {
  export class SimulatedWorker {
    constructor(name: string);
    readonly name: string;
    readonly facts: object;
    readonly sandboxes: Map<string, object>;
    connect(control: object): { worker: object; renew(leaseMs: number): Promise<unknown> };
  }
}
