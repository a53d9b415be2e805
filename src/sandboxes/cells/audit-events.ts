import { clip } from '../../audit/event.ts';
import type { InterpreterRequests } from '../../channel/interpreter-calls.ts';
import type { CallEvent } from '../sandbox-events.ts';

const MAX_MESSAGE_LENGTH = 300;

const onContext =
  (verb: string) =>
  ({ id }: { id: string }): CallEvent => ({
    type: 'cell.context',
    message: `${verb} the context ${id}`,
    details: { context: id },
  });

export const INTERPRETER_CALL_EVENTS: {
  [O in keyof InterpreterRequests]: ((request: InterpreterRequests[O]) => CallEvent) | null;
} = {
  execute: ({ user, target, code, env }) => ({
    type: 'cell.start',
    message: `Running a cell as ${user}: ${clip(code, MAX_MESSAGE_LENGTH)}`,
    details: { user, ...target, code, envNames: Object.keys(env) },
  }),
  contexts: null,
  createContext: ({ id, user, language, cwd }) => ({
    type: 'cell.context',
    message: `Making the context ${id}, for ${language}`,
    details: { context: id, user, language, cwd },
  }),
  restartContext: onContext('Restarting'),
  removeContext: onContext('Removing'),
};
