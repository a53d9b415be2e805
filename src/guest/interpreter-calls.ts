import type { InterpreterRequests } from '../channel/interpreter-calls.ts';
import type { Operations } from './operations.ts';
import type { Services } from './services.ts';

export function interpreterOperations(services: Services): Pick<Operations, keyof InterpreterRequests> {
  const interpreter = () => services.get('interpreter');
  return {
    execute: async (request, exchange) => (await interpreter()).execute(request, exchange),
    contexts: async (request) => (await interpreter()).list(request),
    createContext: async (request, exchange) => (await interpreter()).create(request, exchange),
    restartContext: async (request, exchange) => (await interpreter()).restart(request, exchange),
    removeContext: async (request) => (await interpreter()).remove(request),
  };
}
