import type { Caller } from '../access/caller.ts';
import type { Environment } from '../catalogue/template.ts';
import type { DeploymentVersion, DeployRequest, HealthCheck } from '../core/deployment-shapes.ts';
import { randomHex } from '../core/ids.ts';
import { partsOf } from '../core/image.ts';
import type { WantedMount } from '../sandboxes/create-request.ts';
import type { SandboxRecord } from '../sandboxes/sandbox.ts';
import { newKey } from '../secrets/cipher.ts';

/** What may hold a credential or a user's text. It is stored sealed. */
export interface VersionSecrets extends Pick<SandboxRecord, 'env' | 'network' | 'tokens'> {
  command: string[];
  /** What the next version keeps, whatever its template says. */
  asked: Pick<DeployRequest, 'command' | 'cwd' | 'user'>;
  directory?: DeploymentVersion['directory'];
}

/** All that is run. It never changes. */
export interface VersionDraft extends Pick<DeployRequest, 'cwd' | 'cpus' | 'memoryBytes'> {
  id: string;
  source: string;
  environment: Environment;
  port: number;
  user: string;
  policy: string;
  volumes: WantedMount[];
  health: HealthCheck;
  idleMs: number;
  drainMs: number;
  secrets: VersionSecrets;
  createdAtMs: number;
  createdBy: string;
}

export interface Version extends VersionDraft {
  number: number;
  /** The one that served when it was made, which after a rollback is not the last. 0: none. */
  replaced: number;
}

export interface DeploymentRecord {
  id: string;
  project: string;
  name: string;
  token: string;
  /** Its log is sealed with this, and so is unreadable once its row has gone. */
  logKey: string;
  /** The key that last deployed, rolled back or restarted it, with whose rights each new sandbox is made. */
  owner: string;
  /** Oldest first. */
  versions: Version[];
  /** This and `sandbox` are written together, which is the switch. Any other sandbox that it has is to be ended. */
  current: number;
  sandbox?: string;
  restarts: number;
  /** Completes "It was frozen because …". It outlasts the sandbox that was frozen. */
  frozen?: string;
  /** Why it waits for someone to restart it. */
  stopped?: string;
  createdAtMs: number;
}

/** No session's id begins so. */
export const ID_PREFIX = 'dep';

export const newToken = (): string => randomHex(40);

export function newRecord({ id: owner, project }: Caller, name: string): DeploymentRecord {
  return {
    ...{ id: ID_PREFIX + randomHex(17), project, name, owner, token: newToken(), logKey: newKey() },
    ...{ versions: [], current: 0, restarts: 0, createdAtMs: Date.now() },
  };
}

export function storedForVersions(versions: VersionDraft[]): string[] {
  return versions.flatMap(({ environment }) => partsOf(environment.image));
}

export function describeVersion(version: VersionDraft): Omit<DeploymentVersion, 'number' | 'current'> {
  const { source, port, cwd, user, policy, cpus, memoryBytes, volumes, health, idleMs, drainMs, createdBy, secrets } =
    version;
  const { allowOut, allowPublicTraffic } = secrets.network;
  return {
    ...{ source, directory: secrets.directory, command: secrets.command, port, cwd, user },
    envNames: Object.keys({ ...version.environment.env, ...secrets.env }),
    network: { allowOut, allowPublicTraffic },
    ...{ policy, cpus, memoryBytes, volumes, health, idleMs, drainMs, createdBy },
    createdAt: new Date(version.createdAtMs).toISOString(),
  };
}
