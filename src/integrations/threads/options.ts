import type { StockadeOptions } from '../../client/given-server.ts';
import type { LocalOptions } from '../../client/local-server.ts';

/** With no `url`, here or in the environment, your local server is found or started. The model can change none of these. */
export interface SandboxOptions extends StockadeOptions, LocalOptions {
  /** Default: base. */
  template?: string;
  /** Default: the key's. */
  policy?: string;
  /** Hosts, ranges and presets, within the policy. Default: none. */
  allow?: string[];
  /** The model can read these. */
  env?: Record<string, string>;
  /** A limit below the policy's, such as "512MiB". */
  memory?: string;
  cpus?: number;
  /** How long a sandbox outlasts its last call. Default: 30 minutes. */
  idleMs?: number;
}
