/** Sessions as the admin API takes and gives them. Its routes and `stockade/client` are both checked against these. */

export interface SessionBudget {
  usd?: number;
  tokens?: number;
}

export interface SessionRequest {
  /** Default: the template's ENTRYPOINT and CMD. */
  command?: string[];
  /** Runs in place of `command` in every sandbox but the first. */
  resume?: string[];
  template?: string;
  /** It takes no memory from its snapshot or template. */
  filesOnly?: boolean;
  policy?: string;
  env?: Record<string, string>;
  user?: string;
  workdir?: string;
  /** Gives the agent a terminal of this size. */
  tty?: { cols: number; rows: number };
  /** Keeps stdin open until `input` ends it. */
  stdin?: boolean;
  budget?: SessionBudget;
  /** Your own keys, by provider. They are stored sealed, never enter the sandbox, and are in no reply. */
  providerKeys?: Record<string, string>;
  /** How many new sandboxes it may get. Default: 3. */
  restarts?: number;
  /** Any exit status but 0 counts as a death. */
  restartOnFailure?: boolean;
  /** From the agent's start, across restarts. */
  timeoutMs?: number;
  cpus?: number;
  memoryBytes?: number;
  volumes?: { name: string; path: string; readOnly?: boolean }[];
  network?: { allowOut?: string[] };
  metadata?: Record<string, string>;
  /** With false, its sandbox is up and the agent waits for `start`, so that files can go in first. */
  start?: boolean;
}

export interface ResumeRequest {
  /** For this one start, in place of the session's own. */
  command?: string[];
  /** In all, with what has been spent. */
  budget?: SessionBudget;
  providerKeys?: Record<string, string>;
  timeoutMs?: number;
  stdin?: boolean;
}

export const SESSION_STATES = ['created', 'running', 'restarting', 'paused', 'frozen', 'ended'] as const;
export const END_REASONS = ['exited', 'stopped', 'timeout', 'died', 'frozen', 'failed'] as const;

export interface SessionEnding {
  reason: (typeof END_REASONS)[number];
  /** As a shell would give it. */
  exitCode: number;
  message: string;
}

export interface Session {
  id: string;
  state: (typeof SESSION_STATES)[number];
  /** The one that it has now. */
  sandbox?: string;
  command: string[];
  template: string;
  policy: string;
  user: string;
  workdir?: string;
  tty: boolean;
  metadata: Record<string, string>;
  budget?: SessionBudget;
  spent: { usd: number; tokens: number; calls: number };
  /** Since it was last started or resumed. */
  restarts: number;
  maxRestarts: number;
  createdAt: string;
  /** The position in its log at which new output will come. */
  logEnd: number;
  ending?: SessionEnding & { at: string };
}

/** What Stockade itself has to say in a session's log: a start, a death, a denial, a request for approval. */
export interface SessionNotice {
  type: string;
  message: string;
  details?: Record<string, unknown>;
}

/** The `message` frames of a session's output. A `position` follows each batch, and is where to go on from after a cut. */
export type OutputMessage = { session: Session; mayApprove: boolean } | { position: number } | SessionNotice;
