import {
  CHANNEL_VERSION,
  type CommandExit,
  type GuestSettings,
  MAX_REPLY_BYTES,
  type Operation,
  type Requests,
  type Result,
} from '../channel/protocol.ts';
import { StockadeError } from '../core/errors.ts';
import { jsonFrame } from '../core/frames.ts';
import type { Accounts } from './accounts.ts';
import type { Command } from './command.ts';
import type { Commands } from './commands.ts';
import type { Exchange } from './exchange.ts';
import { Files } from './files.ts';
import type { ImageCalls } from './images/image-calls.ts';
import { interpreterOperations } from './interpreter-calls.ts';
import type { Life } from './life.ts';
import { Services } from './services.ts';
import { Settings } from './settings.ts';
import { volumeOperations } from './volume-calls.ts';
import { Watches } from './watches.ts';

type Answer<O extends Operation> = Record<string, never> extends Result<O> ? unknown : Result<O> | Promise<Result<O>>;
export type Operations = { [O in Operation]: (request: Requests[O], exchange: Exchange) => Answer<O> };

async function follow(command: Command, exchange: Exchange, from?: number): Promise<CommandExit> {
  const { isTerminal: terminal, backlog } = command.details;
  const { offset, frames = [] } = (from === undefined ? undefined : backlog?.since(from)) ?? {};
  exchange.stream.write(jsonFrame('message', { pid: command.pid, terminal, offset }));
  for (const frame of frames) exchange.stream.write(frame);
  const exit = await command.follow(exchange.stream, exchange.left());
  if (!exit) throw new StockadeError('invalid_argument', 'The host has stopped listening');
  return exit;
}

/** A command can be larger than a reply may be. It is then listed by its program alone. */
function listed({ pid, details: { tag, config } }: Command): object {
  const fits = Buffer.byteLength(JSON.stringify(config)) < MAX_REPLY_BYTES / 2;
  return { pid, tag, config: fits ? config : { ...config, args: [], envs: {} } };
}

const loadImageCalls = () => import('./images/image-calls.ts');

export function createOperations(accounts: Accounts, commands: Commands, life: Life): Operations {
  const files = new Files(accounts);
  const watches = new Watches(accounts);
  const settings = new Settings();
  const services = new Services({ accounts, commands });
  const configure = (wanted: GuestSettings): void => void (commands.defaults = settings.apply(wanted));
  const images = async (): Promise<ImageCalls> => new (await loadImageCalls()).ImageCalls(accounts);
  return {
    ...volumeOperations(files),
    ...interpreterOperations(services),
    hello: () => ({ version: CHANNEL_VERSION, services: services.offered }),
    warm: (request) => services.warm(request.services),
    bind(request) {
      if (life.bind(request).isCopy) services.copied();
      return services.open();
    },
    settle: () => life.settle(),
    revive: (request) => life.revive(request),
    configure,
    async unconfigure() {
      await services.close();
      (await loadImageCalls()).undoSettings(settings);
    },
    reconfigure: () => configure(settings.latest),
    env: () => ({ env: commands.env }),
    start: async (request, exchange) => follow(await commands.start(request), exchange),
    attach: ({ process, from }, exchange) => follow(commands.find(process, { orEnded: true }), exchange, from),
    async processes(_, exchange) {
      for (const command of commands.running()) await exchange.message(listed(command));
    },
    input: ({ process, to }, exchange) => commands.find(process).write(to, exchange.input()),
    closeStdin: ({ process }) => commands.find(process).closeStdin(),
    signal: ({ process, signal }) => commands.signal(process, signal),
    resize: ({ process, size }) => commands.resize(process, size),
    stat: (request) => files.stat(request),
    list: (request, exchange) => files.list(request, exchange),
    makeDir: (request) => files.makeDir(request),
    move: (request) => files.move(request),
    remove: (request) => files.remove(request),
    read: (request, exchange) => files.read(request, exchange),
    write: (request, exchange) => files.write(request, exchange),
    packTree: (request, exchange) => files.packTree(request, exchange),
    unpackTree: (request, exchange) => files.unpackTree(request, exchange),
    watch: (request, exchange) => watches.stream(request, exchange),
    createWatcher: (request) => watches.create(request),
    watcherEvents: ({ watcherId }, exchange) => watches.events(watcherId, exchange),
    removeWatcher: ({ watcherId }) => watches.remove(watcherId),
    applyArchive: async (request, exchange) => (await images()).applyArchive(request, exchange),
    packLayer: async (request, exchange) => (await images()).packLayer(request, exchange),
    packPaths: async (request, exchange) => (await images()).packPaths(request, exchange),
    copyArchive: async (request, exchange) => (await images()).copyArchive(request, exchange),
    prepareImage: async (request) => (await images()).prepareImage(request),
    ensureUser: async (request) => (await images()).ensureUser(request),
    ensureDirectory: async (request) => (await images()).ensureDirectory(request),
  };
}
