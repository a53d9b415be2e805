import { once } from 'node:events';
import { closeSync, readFileSync, rmSync } from 'node:fs';
import type { Server } from 'node:http';
import { type AddressInfo, createServer, type Server as NetServer } from 'node:net';
import { createHttpServer } from '../api/http-server.ts';
import { API_SOCKET, type ServerNotice, statePaths } from '../config/data-dir.ts';
import { errnoOf, StockadeError } from '../core/errors.ts';
import { writeJsonFile } from '../core/json-file.ts';
import { stderrLogger } from '../core/logger.ts';
import { identify } from '../core/process-identity.ts';
import { compose, type ServerSettings } from './compose.ts';

const STOP_TIMEOUT_MS = 30_000;
const CONNECTION_BACKLOG = 4096;

function whenIdle(http: Server, idleMs: number, isBusy: () => boolean, then: () => void): void {
  let activeAt = Date.now();
  let open = 0;
  http.on('request', (_, response) => {
    open++;
    response.once('close', () => {
      open--;
      activeAt = Date.now();
    });
  });
  setInterval(() => {
    if (open > 0 || isBusy()) activeAt = Date.now();
    else if (Date.now() - activeAt >= idleMs) then();
  }, 250);
}

async function listen(http: Server, port: number): Promise<number> {
  await once(http.listen({ host: '127.0.0.1', port, backlog: CONNECTION_BACKLOG }), 'listening').catch(
    (error: unknown) => {
      const why = errnoOf(error) === 'EADDRINUSE' ? 'it is in use' : StockadeError.from(error).message;
      throw new StockadeError('unavailable', `Cannot listen on port ${port}: ${why}`, {
        hint: 'Choose another with --port.',
      });
    },
  );
  return (http.address() as AddressInfo).port;
}

async function listenInState(http: Server, stateDir: string): Promise<NetServer> {
  process.chdir(stateDir);
  rmSync(API_SOCKET, { force: true });
  const listener = createServer({ allowHalfOpen: true }, (socket) => http.emit('connection', socket));
  await once(listener.listen(API_SOCKET), 'listening');
  return listener;
}

/** The server process. It is never root. */
async function main(settings: ServerSettings): Promise<void> {
  const log = stderrLogger('stockade');
  process.on('unhandledRejection', (error) => log('a failure went unhandled', error));
  const { promise: stopping, stop } = stopSignal();
  // Under `nohup` there is no terminal to lose.
  process.on('SIGHUP', () => process.stderr.isTTY && stop({ why: 'its terminal was closed' }));
  for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => stop({ why: `it got ${signal}` }));

  const { services, fillPools, close } = await compose(settings, log, (actor, killSandboxes) =>
    stop({ why: 'it was asked to', actor, killSandboxes }),
  );
  const http = createHttpServer(services);
  const port = await listen(http, settings.port);
  services.address.port = port;
  const local = await listenInState(http, settings.stateDir);
  await fillPools();
  const { notice } = statePaths(settings.stateDir);
  const { idleExitMs, configStamp } = settings;
  writeJsonFile(notice, {
    ...identify(process.pid),
    port,
    configStamp,
    exitsWhenIdle: idleExitMs !== undefined,
  } satisfies ServerNotice);
  log(`listening on http://127.0.0.1:${port}. For the E2B SDKs, run: eval "$(stockade env)"`);
  if (idleExitMs !== undefined)
    whenIdle(
      http,
      idleExitMs,
      () => services.sandboxes.all().length > 0,
      () => stop({ why: 'it was idle' }),
    );

  const { why, actor, killSandboxes = false } = await stopping;
  setTimeout(() => process.exit(1), STOP_TIMEOUT_MS);
  rmSync(notice, { force: true });
  // Sandboxes that a connection held are killed as it closes.
  const closed = Promise.all([once(http.close(), 'close'), once(local.close(), 'close')]);
  http.closeAllConnections();
  await closed;
  services.audit.note({ type: 'server.stop', actor, message: `Stopping because ${why}` });
  await close(killSandboxes);
}

type StopReason = { why: string; actor?: string; killSandboxes?: boolean };

function stopSignal(): { promise: Promise<StopReason>; stop(reason: StopReason): void } {
  let stop!: (reason: StopReason) => void;
  return { promise: new Promise((resolve) => (stop = resolve)), stop };
}

process.umask(0o077);
const input = Number(process.argv[2]);
const settings = JSON.parse(readFileSync(`/proc/self/fd/${input}`, 'utf8'));
closeSync(input);
process.title = 'stockade-server';
await main(settings).catch((error: unknown) => {
  process.stderr.write(`stockade: ${StockadeError.from(error).message}\n`);
  process.exit(1);
});
process.exit(0);
