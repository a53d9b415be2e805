/** Deployments as the admin API takes and gives them. */

export interface HealthCheck {
  /** A GET of this must give a status from 200 to 399. Unset: the port must take a connection. */
  path?: string;
  /** Between checks, and how long each may take. Three failures in a row restart it. Default: 5 s. */
  intervalMs: number;
  /** How long a new sandbox has to pass its first. Default: 60 s. */
  startTimeoutMs: number;
}

/** What a later version leaves out is as in the one before it. */
export interface DeployRequest {
  name: string;
  /** A sandbox, whose files are copied. Its policy, variables, network rules and volumes apply unless they are given. */
  sandbox?: string;
  /** In place of `sandbox`: a template, or a snapshot, which brings its settings likewise. Default: the files of the last version, or base. */
  template?: string;
  /** Default: the template's ENTRYPOINT and CMD. */
  command?: string[];
  /** The first version needs one. The command also finds it in PORT. */
  port?: number;
  cwd?: string;
  user?: string;
  /** Null removes one that the last version had. */
  env?: Record<string, string | null>;
  policy?: string;
  cpus?: number;
  memoryBytes?: number;
  volumes?: { name: string; path: string; readOnly?: boolean }[];
  network?: { allowOut?: string[]; allowPublicTraffic?: boolean };
  health?: Partial<Omit<HealthCheck, 'path'>> & { path?: string | null };
  /** It pauses after this long with no request. 0: never. Default: the policy's `idle`, or 5 min. */
  idleMs?: number;
  /** How long its open requests may go on once it has been replaced. Default: 30 s. */
  drainMs?: number;
}

export const DEPLOYMENT_STATES = ['running', 'idle', 'restarting', 'frozen', 'stopped'] as const;

export interface DeploymentVersion {
  number: number;
  current: boolean;
  /** Where its files came from, for people. */
  source: string;
  /** If that was a directory: the template that it was put in, and the command that built it. */
  directory?: { template: string; build?: string };
  command: string[];
  port: number;
  cwd?: string;
  user: string;
  /** Their values are in no reply. */
  envNames: string[];
  policy: string;
  cpus?: number;
  memoryBytes?: number;
  volumes: NonNullable<DeployRequest['volumes']>;
  network: NonNullable<DeployRequest['network']>;
  health: HealthCheck;
  idleMs: number;
  drainMs: number;
  createdAt: string;
  createdBy: string;
}

export interface DeploymentStatus {
  id: string;
  name: string;
  state: (typeof DEPLOYMENT_STATES)[number];
  /** Why it is restarting, frozen or stopped. */
  problem?: string;
  version: DeploymentVersion;
  /** The one that serves now. */
  sandbox?: string;
  /** Those that nobody asked for, since it was last deployed, rolled back or restarted. */
  restarts: number;
  createdAt: string;
}
