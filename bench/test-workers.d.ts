/** What the benchmark uses of test/support/cluster.ts, which has no annotations. */
declare module '#test-support/cluster.ts' {
  import { TestServer } from '#test-server';

  export class TestCluster extends TestServer {
    static start(options: { config: string; workers?: number; lease?: string }): Promise<TestCluster>;
  }
}
