import { useState } from 'preact/hooks';
import { StockadeError } from '../../src/core/errors.ts';
import { onSignInChange, signInToken } from '../api/kept-sign-in.ts';
import { signIn, takeLink } from '../api/sign-in.ts';
import { Problem } from '../parts/status.tsx';
import { useAdmin, useTask } from '../state/load.ts';
import { type Viewer, ViewerContext } from '../state/viewer.ts';
import { Frame } from './frame.tsx';
import { SignIn } from './sign-in.tsx';

/** It also tells a server that was started on demand that it is still wanted. */
const HEARTBEAT_MS = 30_000;

function SignedIn() {
  const { data, error } = useAdmin<Viewer>('/server', HEARTBEAT_MS);
  if (!data)
    return (
      <main class="door">
        <Problem error={error} />
      </main>
    );
  return (
    <ViewerContext.Provider value={data}>
      <Frame version={data.version} />
    </ViewerContext.Provider>
  );
}

export function App() {
  const [state, setState] = useState<{ token?: string; why?: StockadeError }>();
  useTask((signal) => {
    const look = (why?: StockadeError): void => setState({ token: signInToken(), why });
    const followLink = (): boolean => {
      const link = takeLink();
      if (link) signIn(link).catch((error: unknown) => look(StockadeError.from(error)));
      return link !== undefined;
    };
    onSignInChange(look, signal);
    addEventListener('hashchange', followLink, { signal });
    if (!followLink()) look();
  }, null);
  if (!state) return null;
  return state.token ? <SignedIn key={state.token} /> : <SignIn why={state.why} />;
}
