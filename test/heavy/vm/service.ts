import { randomBytes } from 'node:crypto';
import { Sandbox, type SandboxOpts } from 'e2b';
import { afterAll, beforeAll, expect, vi } from 'vitest';
import { NVM_BIN } from '../nvm.ts';
import { asRoot, leftovers, PATIENCE_MS, PATIENTLY } from './guest.ts';
import { USER } from './guest-recipe.ts';
import { API_PORT } from './logins.ts';

const url = `http://127.0.0.1:${API_PORT}`;
const apiKey = `e2b_${randomBytes(20).toString('hex')}`;

/** For any static call of the SDK. */
export const sdk = { apiUrl: url, sandboxUrl: url, domain: 'sbx.localhost', apiKey, requestTimeoutMs: PATIENCE_MS };

const SETTINGS = `
PATH=${USER.home}/${NVM_BIN}:/usr/local/bin:/usr/bin
STOCKADE_API_KEY=${apiKey}
STOCKADE_DATA_DIR=/srv/stockade
STOCKADE_CONFIG=/etc/stockade.yaml
`;

const INSTALL = `cat >/etc/default/stockade &&
  ln -sf ${USER.home}/stockade/stockade /usr/local/bin/ &&
  cp ${USER.home}/stockade/deploy/stockade.service /etc/systemd/system/ &&
  systemctl enable stockade`;

const KEEPS_FAILING = '[ $(systemctl show --value --property NRestarts stockade) -gt 2 ]';

export function api(method: string, path: string, body?: object): Promise<Response> {
  const headers = { 'X-API-Key': apiKey, 'Content-Type': 'application/json' };
  return fetch(url + path, { method, headers, body: JSON.stringify(body) });
}

export function create(policy = 'default', options: SandboxOpts = {}): Promise<Sandbox> {
  return Sandbox.create({ ...sdk, timeoutMs: 3_600_000, metadata: { 'stockade.policy': policy }, ...options });
}

export async function stdoutOf(sandbox: Sandbox, command: string): Promise<string> {
  return (await sandbox.commands.run(command, { timeoutMs: PATIENCE_MS })).stdout.trim();
}

export async function untilReady(): Promise<void> {
  const state = await vi.waitUntil(async () => {
    const health = await fetch(`${url}/health`, { signal: AbortSignal.timeout(5000) }).catch(() => undefined);
    if (health?.ok) return 'ready';
    return asRoot(`if ${KEEPS_FAILING}; then journalctl --unit stockade --lines 20; fi`);
  }, PATIENTLY);
  expect(state).toBe('ready');
}

export const installService = (): Promise<string> => asRoot(INSTALL, SETTINGS);

/** Runs the server under the unit in deploy/, for the tests of one file. It must leave nothing behind. */
export function useService(config: string): void {
  beforeAll(async () => {
    await installService();
    await asRoot('cat >/etc/stockade.yaml && systemctl start stockade', config);
    await untilReady();
  });
  afterAll(async () => {
    await api('POST', '/stockade/v1/server/stop', { killSandboxes: true });
    await vi.waitFor(async () => expect(await leftovers()).toBe(''), PATIENTLY);
  });
}
