import { createServer, type IncomingHttpHeaders, type ServerHttp2Session, type ServerHttp2Stream } from 'node:http2';
import { HTTP2_SETTINGS, MAX_REQUEST_BYTES, type Operation, SESSION_WINDOW_BYTES } from '../channel/protocol.ts';
import { StockadeError } from '../core/errors.ts';
import { FrameReader } from '../core/frame-stream.ts';
import { jsonFrame } from '../core/frames.ts';
import type { KernelTier } from '../core/tiers.ts';
import { Accounts } from './accounts.ts';
import { Commands } from './commands.ts';
import { containerPlatform } from './container-platform.ts';
import { accept, Exchange, explain } from './exchange.ts';
import { becomeInit } from './init.ffi.ts';
import { Life } from './life.ts';
import { createOperations, type Operations } from './operations.ts';
import type { Platform, Prepare } from './platform.ts';
import { Relay } from './relay.ts';

async function serve(operations: Operations, stream: ServerHttp2Stream): Promise<void> {
  const frames = new FrameReader(stream, MAX_REQUEST_BYTES);
  accept(stream);
  let path: unknown;
  let last: Buffer;
  try {
    const first = await frames.next();
    if (first?.kind !== 'message') throw new StockadeError('invalid_argument', 'A call must begin with its request');
    const { operation, request } = first.value as { operation: Operation; request: { path?: string } };
    if (!Object.hasOwn(operations, operation)) {
      throw new StockadeError('invalid_argument', `This sandbox's agent is too old for "${operation}"`, {
        hint: 'Make a new sandbox.',
      });
    }
    path = request.path;
    last = jsonFrame('done', (await operations[operation](request as never, new Exchange(stream, frames))) ?? {});
  } catch (error) {
    last = jsonFrame('error', explain(error, path));
  }
  frames.discard();
  if (!stream.destroyed) stream.end(last);
}

/** It serves whichever server connected last, and its commands run on between the two. */
async function run(platform: Platform): Promise<void> {
  const accounts = new Accounts();
  const commands = new Commands(accounts, platform);
  if (platform.lacksSetuid && process.geteuid?.() === 0)
    (await import('./sudo/service.ts')).serveSudo(commands, accounts);
  const relay = new Relay(platform.standInPrefix);
  const operations = createOperations(accounts, commands, new Life(platform, relay, commands));
  platform.capture(relay);
  const server = createServer({ settings: HTTP2_SETTINGS, maxSessionMemory: 1024 });
  let current: ServerHttp2Session | undefined;
  server.on('session', (session: ServerHttp2Session) => {
    current?.destroy();
    current = session;
    session.setLocalWindowSize(SESSION_WINDOW_BYTES);
  });
  server.on('stream', (stream: ServerHttp2Stream, { ':path': path = '/' }: IncomingHttpHeaders) => {
    if (path === '/') void serve(operations, stream);
    else relay.serve(stream, path);
  });
  platform.listen((connection) => server.emit('connection', connection));
  // If the agent ended, so would everything in the sandbox.
  process.on('uncaughtException', () => {});
}

const PLATFORMS: Record<KernelTier, () => Promise<{ prepare: Prepare }>> = {
  gvisor: () => import('./gvisor/platform.ts'),
  microvm: () => import('./microvm/platform.ts'),
};

/** The guest agent. */
function main([tier, ...args]: string[]): void {
  becomeInit();
  if (!tier) return void run(containerPlatform());
  PLATFORMS[tier as KernelTier]()
    .then(({ prepare }) => prepare(args))
    .then(run)
    .catch((error: unknown) => {
      console.error(error);
      process.exit(1);
    });
}

main(process.argv.slice(2));
