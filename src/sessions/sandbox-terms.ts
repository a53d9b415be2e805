import type { CreateRequest } from '../sandboxes/create-request.ts';
import type { SessionRecord, SessionSecrets } from './session-record.ts';

type Terms = Pick<SessionRecord, 'id' | 'budget' | 'cpus' | 'memoryBytes' | 'metadata'> &
  Pick<SessionSecrets, 'env' | 'providerKeys'>;

/** What each of a session's sandboxes is asked for with. At the end of its lifetime it pauses, which syncs its disk. */
export function sandboxTerms({ id, budget, providerKeys, cpus, memoryBytes, metadata, env }: Terms) {
  return {
    ...{ cpus, memoryBytes, metadata, env },
    session: { id, budget, providerKeys },
    defaultTimeoutMs: Infinity,
    lifecycle: { onTimeout: 'pause-files', autoResume: false },
  } satisfies Partial<CreateRequest>;
}
