import { z } from 'zod';
import type { GuestCall } from '../../channel/guest-call.ts';
import type { FileEntry, FileEvent, Operation, Requests } from '../../channel/protocol.ts';
import { cString } from '../../sandboxes/create-request.ts';
import { type Method, type RpcContext, serverStream, unary, unaryList } from './connect.ts';

export const guestPath = cString.max(4096).default('');

const atPath = z.object({ path: guestPath });
const watchRequest = atPath.extend({ recursive: z.boolean().default(false), includeEntry: z.boolean().default(false) });
const aboutWatcher = z.object({ watcherId: z.string().max(100) });

function permissions({ type, mode, symlinkTarget }: FileEntry): string {
  const bits = [...'rwxrwxrwx'].map((letter, index) => (mode & (0o400 >> index) ? letter : '-'));
  return (symlinkTarget !== undefined ? 'L' : type === 'directory' ? 'd' : '-') + bits.join('');
}

function entryJson(entry: FileEntry): object {
  const { type, size, mode, modifiedMs, ...rest } = entry;
  return {
    ...rest,
    type: type && `FILE_TYPE_${type.toUpperCase()}`,
    isSymlink: entry.symlinkTarget !== undefined || undefined,
    size: BigInt(Math.floor(size)).toString(),
    mode: mode & 0o777,
    permissions: permissions(entry),
    modifiedTime: new Date(modifiedMs).toISOString(),
  };
}

function eventJson({ name, type, entry }: FileEvent): object {
  return { name, type: `EVENT_TYPE_${type.toUpperCase()}`, entry: entry && entryJson(entry) };
}

function call<O extends Operation>(
  { services, visit, user }: RpcContext,
  operation: O,
  request: Omit<Requests[O], 'user'>,
): Promise<GuestCall<O>> {
  return services.guests.call(visit, operation, { ...request, user } as Requests[O]);
}

async function withEntry(pending: Promise<{ result(): Promise<FileEntry> }>): Promise<object> {
  return { entry: entryJson(await (await pending).result()) };
}

export const FILESYSTEM_METHODS: Record<string, Method> = {
  Stat: unary(atPath, (request, context) => withEntry(call(context, 'stat', request))),
  MakeDir: unary(atPath, (request, context) => withEntry(call(context, 'makeDir', request))),
  Move: unary(z.object({ source: guestPath, destination: guestPath }), ({ source, destination }, context) =>
    withEntry(call(context, 'move', { path: source, destination })),
  ),
  Remove: unary(atPath, async (request, context) => (await call(context, 'remove', request)).result()),
  ListDir: unaryList(
    atPath.extend({ depth: z.int().min(0).default(1) }),
    'entries',
    async function* (request, context) {
      const path = request.path || (context.visit.sandbox.record.environment.workdir ?? '');
      for await (const entry of (await call(context, 'list', { ...request, path })).messages()) yield entryJson(entry);
    },
  ),
  WatchDir: serverStream(
    watchRequest,
    { keepalive: { keepalive: {} }, timeoutEndsStream: true },
    async (request, context, stream) => {
      for await (const { event } of (await call(context, 'watch', request)).messages()) {
        await stream.send(event ? { filesystem: eventJson(event) } : { start: {} });
      }
    },
  ),
  CreateWatcher: unary(watchRequest, async (request, context) =>
    (await call(context, 'createWatcher', request)).result(),
  ),
  GetWatcherEvents: unaryList(aboutWatcher, 'events', async function* (request, context) {
    for await (const event of (await call(context, 'watcherEvents', request)).messages()) yield eventJson(event);
  }),
  RemoveWatcher: unary(aboutWatcher, async (request, context) =>
    (await call(context, 'removeWatcher', request)).result(),
  ),
};
