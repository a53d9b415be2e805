/** What the `openclaw` template, the program that starts it and its deployment agree on. */
export const OPENCLAW = {
  version: '2026.9.6',
  nodeImage: 'node:24-slim',
  /** Where its volume is mounted. */
  home: '/home/user/openclaw',
  port: 8080,
  healthPath: '/.stockade-health',
  startTimeoutMs: 300_000,
};
