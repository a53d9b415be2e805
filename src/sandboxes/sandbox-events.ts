import { type AuditEvent, clip, type EventType } from '../audit/event.ts';
import type { Operation, ProcessSelector, Requests } from '../channel/protocol.ts';
import type { StockadeError } from '../core/errors.ts';
import { sha256 } from '../core/ids.ts';
import type { Ending } from '../worker/seam.ts';
import { INTERPRETER_CALL_EVENTS } from './cells/audit-events.ts';
import { describeEnding, type SandboxRecord } from './sandbox.ts';
import { VOLUME_CALL_EVENTS } from './volume-events.ts';

type Identity = Pick<SandboxRecord, 'id' | 'project' | 'sealed'>;

export function eventOf(
  { id, project, sealed }: Identity,
  type: EventType,
  actor: string | undefined,
  message: string,
  details?: AuditEvent['details'],
): AuditEvent {
  return { type, project, sandbox: id, actor, message, details: sealed ? { ...details, review: true } : details };
}

export function endEvent(
  sandbox: Identity & Pick<SandboxRecord, 'policy'>,
  ending: Ending,
  actor?: string,
): AuditEvent {
  return eventOf(sandbox, 'sandbox.end', actor, describeEnding(ending), {
    reason: ending.reason,
    policy: sandbox.policy.name,
  });
}

export function notStoredEvent(sandbox: Identity, outcome: string, { code, message }: StockadeError): AuditEvent {
  return eventOf(sandbox, 'memory.refuse', undefined, `${outcome}, as its memory was not stored: ${message}`, { code });
}

/** How a call to the guest is recorded. With `repeatable`, a flood of it is counted past the first few. */
export type CallEvent = Pick<AuditEvent, 'type' | 'message' | 'details'> & { repeatable?: string };

const MAX_MESSAGE_LENGTH = 300;

const which = (process: ProcessSelector): string =>
  'pid' in process ? `command ${process.pid}` : `the command tagged ${process.tag}`;

function onFile(type: EventType, verb: string): (request: { user: string; path: string }) => CallEvent {
  return ({ user, path }) => ({ type, message: `${verb} ${clip(path, MAX_MESSAGE_LENGTH)}`, details: { user, path } });
}

function inspecting(verb: string): (request: { user: string; path: string }) => CallEvent {
  return (request) => ({ ...onFile('file.inspect', verb)(request), repeatable: sha256(request.path) });
}

function started({ user, config: { cmd, args, envs, cwd }, pty, tag, timeoutMs }: Requests['start']): CallEvent {
  const isScript = cmd === '/bin/bash' && args.length === 3 && args[1] === '-c';
  const line = isScript ? (args[2] as string) : [cmd, ...args].join(' ');
  const details = { user, cmd, args, cwd, envNames: Object.keys(envs), terminal: pty !== undefined, tag, timeoutMs };
  return { type: 'command.start', message: `Running as ${user}: ${clip(line, MAX_MESSAGE_LENGTH)}`, details };
}

/** Every operation is listed, so that a new one cannot go unrecorded by oversight. Null ones reveal and change nothing new. */
export const CALL_EVENTS: { [O in Operation]: ((request: Requests[O]) => CallEvent) | null } = {
  ...VOLUME_CALL_EVENTS,
  ...INTERPRETER_CALL_EVENTS,
  hello: null,
  bind: null,
  warm: null,
  settle: null,
  revive: null,
  configure: null,
  env: () => ({ type: 'file.inspect', message: "Reading the sandbox's variables", repeatable: 'env' }),
  start: started,
  attach: ({ process }) => ({ type: 'command.attach', message: `Attaching to ${which(process)}`, details: process }),
  processes: null,
  input: ({ process, to }) => ({
    type: 'command.input',
    message: `Writing to the ${to} of ${which(process)}`,
    details: process,
    repeatable: which(process),
  }),
  closeStdin: null,
  signal: ({ process, signal }) => ({
    type: 'command.signal',
    message: `Sending ${signal} to ${which(process)}`,
    details: { ...process, signal },
  }),
  resize: null,
  stat: inspecting('Looking at'),
  list: inspecting('Listing'),
  makeDir: onFile('file.change', 'Making the directory'),
  move: ({ user, path, destination }) => ({
    type: 'file.change',
    message: clip(`Moving ${path} to ${destination}`, MAX_MESSAGE_LENGTH),
    details: { user, path, destination },
  }),
  remove: onFile('file.change', 'Removing'),
  read: onFile('file.read', 'Reading'),
  write: onFile('file.write', 'Writing'),
  watch: inspecting('Watching'),
  createWatcher: inspecting('Watching'),
  watcherEvents: null,
  removeWatcher: null,
  packTree: onFile('file.read', 'Copying out'),
  unpackTree: ({ user, path, name }) => ({
    type: 'file.write',
    message: clip(`Copying ${name ?? 'a tree'} in to ${path || '~'}`, MAX_MESSAGE_LENGTH),
    details: { user, path, name },
  }),
  applyArchive: ({ root, format }) => ({
    type: 'file.write',
    message: `Unpacking a layer in ${root}`,
    details: { path: root, format },
  }),
  packLayer: ({ root }) => ({ type: 'file.read', message: `Packing ${root} as a layer`, details: { path: root } }),
  packPaths: ({ sources }) => ({
    type: 'file.read',
    message: clip(`Copying out ${sources.join(' ')}`, MAX_MESSAGE_LENGTH),
    details: { sources },
  }),
  copyArchive: ({ sources, single, destination, owner, mode }) => ({
    type: 'file.write',
    message: clip(`Copying ${single?.name ?? sources.join(' ')} in to ${destination}`, MAX_MESSAGE_LENGTH),
    details: { sources, path: destination, owner, mode },
  }),
  prepareImage: () => ({ type: 'file.change', message: 'Adding what a template needs to the image' }),
  ensureUser: ({ user, create, sudo }) => ({
    type: create || sudo ? 'file.change' : 'file.inspect',
    message: clip(`${create ? 'Adding' : 'Looking up'} the user ${user}`, MAX_MESSAGE_LENGTH),
    details: { user, sudo },
  }),
  ensureDirectory: ({ path, owner = 'root' }) => onFile('file.change', 'Making the directory')({ user: owner, path }),
  unconfigure: null,
  reconfigure: null,
};
