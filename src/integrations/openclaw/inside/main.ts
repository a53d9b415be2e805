import { spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { openSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { OPENCLAW } from '../../../core/openclaw.ts';
import { writeFirstConfig } from './first-config.ts';
import { front } from './front.ts';

const GATEWAY_PORT = 18_789;

const answers = (path: string): Promise<boolean> =>
  fetch(`http://127.0.0.1:${GATEWAY_PORT}${path}`, { method: 'HEAD' }).then(
    ({ ok }) => ok,
    () => false,
  );

// In a swap the new sandbox starts beside the old, and two gateways must not share their state. So the new one passes
// for healthy while it waits for this lock, which the old one holds until it is replaced.
const lock = openSync(`${OPENCLAW.home}/.stockade-lock`, 'a');
const withLock = { stdio: ['ignore', 'ignore', 'inherit', lock] as ['ignore', 'ignore', 'inherit', number] };
const isSuccessor = spawnSync('flock', ['--nonblock', '3'], withLock).status !== 0;
let isReady = false;

async function start(): Promise<void> {
  if (isSuccessor) {
    const [status] = await once(spawn('flock', ['3'], withLock), 'exit');
    if (status !== 0) throw new Error('The volume cannot be locked');
  }
  writeFirstConfig(`${OPENCLAW.home}/.openclaw`);
  // With these, OpenClaw would take the session's token for a vendor's key.
  const env = Object.entries(process.env).filter(
    ([name]) => !/^(PORT$|(OPENAI|ANTHROPIC)_(API_KEY|BASE_URL)$)/.test(name),
  );
  const gateway = spawn('openclaw', ['gateway', '--bind', 'loopback', '--port', String(GATEWAY_PORT)], {
    stdio: 'inherit',
    env: Object.fromEntries(env),
  });
  gateway.on('exit', (status) => process.exit(status ?? 1));
  process.on('SIGTERM', () => gateway.kill());
  const giveUpAt = Date.now() + OPENCLAW.startTimeoutMs;
  while (!(await answers('/readyz'))) {
    if (Date.now() > giveUpAt) throw new Error('OpenClaw did not become ready');
    await sleep(200);
  }
  isReady = true;
}

const isHealthy = async (): Promise<boolean> => (isReady ? answers('/healthz') : isSuccessor);
front({ port: GATEWAY_PORT, ready: start(), isHealthy }, OPENCLAW.healthPath).listen(OPENCLAW.port, '127.0.0.1');
