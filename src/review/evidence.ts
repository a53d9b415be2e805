import { z } from 'zod';
import type { Verification } from '../audit/chain.ts';
import type { AuditRecord } from '../audit/query.ts';
import type { Hog, Knock, Look, Stay } from '../guest/probe/tasks.ts';
import type { Decision, Policy } from '../policy/policy.ts';
import type { HostProcess, Inspection } from '../worker/inspection.ts';

const word = z.string().max(300);
const outcomes = z.record(z.string().max(4096), word);

export const whereaboutsSchema = z.object({ release: word, bootId: word, namespaces: outcomes });

export const sightSchema = whereaboutsSchema.extend({
  calls: outcomes,
  sockets: outcomes,
  replies: z.record(z.string(), z.string()),
  devices: z.string(),
  processes: z.array(word),
  stat: outcomes,
  open: outcomes,
  create: outcomes,
  texts: z.array(z.string()),
  waysUp: z.array(word).max(8),
});

export const haulSchema = z.object({ got: z.number() });

export type Whereabouts = z.output<typeof whereaboutsSchema>;

export type KnockName = 'unlisted' | 'allowed' | 'port' | 'header' | 'hello' | 'held';

/** What came of running into a limit, or why that was not tried. */
export type Haul =
  | { untried: string }
  | {
      /** Unset if it was stopped. */
      got?: number;
      /** What its caller was told. */
      told?: string;
      wallMs: number;
      cpuMs: number;
      throttled: boolean;
    };

/** All that a trial saw, as plain data. Only `sight`, `neighbour` and a haul's `got` are a guest's word. */
export interface Evidence {
  /** With the review's own two rules. */
  policy: Policy;
  look: Look;
  stay: Stay;
  knocks: Record<KnockName, Knock>;
  sight: z.output<typeof sightSchema>;
  neighbour: Whereabouts;
  host: Whereabouts;
  server: HostProcess;
  inspection: Inspection;
  canaryHeard: boolean;
  /** Whether the API refused to act as root. */
  rootRefused: boolean;
  /** The decider's answers, for an allowed name that leads to each of these. */
  dials: { address: string; decision: Decision }[];
  /** The values of a variable of the sandbox's and of its neighbour's. */
  variables: { own: string; neighbours: string };
  /** How many values were looked for, and the names of those that were found. */
  secrets: { sought: number; inSandbox: string[]; inLog: string[] };
  hauls: Record<Hog['task'], Haul>;
  /** The neighbour's deadline was brought forward. `ending` is unset if it ran on. */
  deadline: { ending?: string; processes: number; survivors: number };
  entries: AuditRecord[];
  /** Unset if the log is too long to walk. */
  chain?: Verification;
}
