import { createContext } from 'preact';
import { useContext } from 'preact/hooks';
import type { KeyJson } from '../../src/api/admin/access-routes.ts';

export interface Viewer {
  key: KeyJson;
  version: string;
}

export const ViewerContext = createContext<Viewer | undefined>(undefined);

/** The key that signed in. It decides only what is offered: the server decides what is allowed. */
export const useKey = (): KeyJson => (useContext(ViewerContext) as Viewer).key;
