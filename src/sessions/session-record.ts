import { partsOf } from '../core/image.ts';
import type { SessionBudget, SessionEnding, SessionRequest } from '../core/session-shapes.ts';
import type { Tier } from '../core/tiers.ts';
import type { WantedMount } from '../sandboxes/create-request.ts';
import type { Origin } from '../sandboxes/origins.ts';
import type { SandboxRecord } from '../sandboxes/sandbox.ts';

/** What may hold a credential or a user's text. It is stored sealed. */
export interface SessionSecrets extends Pick<SandboxRecord, 'env' | 'network' | 'tokens'> {
  command: string[];
  resume?: string[];
  /** For the next start only. */
  once?: string[];
  providerKeys?: Record<string, string>;
  /** Its log is sealed with this, and so is unreadable once the session's row has gone. */
  logKey: string;
}

export interface SessionRecord
  extends Origin,
    Pick<SandboxRecord, 'project' | 'limits' | 'metadata'>,
    Pick<SessionRequest, 'workdir' | 'tty' | 'stdin' | 'restartOnFailure' | 'timeoutMs' | 'cpus' | 'memoryBytes'> {
  id: string;
  /** The key that last started it, with whose rights each new sandbox is made. */
  owner: string;
  policy: string;
  /** Of its latest sandbox. Unset: container. */
  tier?: Tier;
  filesystem: SandboxRecord['policy']['filesystem'];
  volumes: WantedMount[];
  user: string;
  budget?: SessionBudget;
  secrets: SessionSecrets;
  /** Unset after a restore, when its files are the top layer of its image. */
  disk?: string;
  phase: 'created' | 'started' | 'ended';
  /** Unset between sandboxes. Any other that it still has is to be ended. */
  sandbox?: string;
  hasRun: boolean;
  /** Its worker was drained, which is no fault of the agent's, so the next sandbox costs no restart. */
  isMoving?: true;
  restarts: number;
  maxRestarts: number;
  createdAtMs: number;
  deadlineMs?: number;
  /** Completes "It was frozen because …". It outlasts the sandbox that was frozen. */
  frozen?: string;
  /** Set from when it is to end, which a restarted server then sees through. */
  ending?: SessionEnding & { atMs: number };
}

export function storedForSession({ environment, disk }: SessionRecord): string[] {
  return [...partsOf(environment.image), ...(disk ? [disk] : [])];
}
