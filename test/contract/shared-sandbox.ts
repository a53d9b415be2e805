import { afterAll, beforeAll } from 'vitest';

/** One sandbox for the enclosing suite. Gives what fetches it. */
export function useSandbox(server, options) {
  let sandbox;
  beforeAll(async () => {
    sandbox = await server.create({ timeoutMs: 3_600_000, ...options });
  });
  afterAll(() => sandbox?.kill());
  return () => sandbox;
}
