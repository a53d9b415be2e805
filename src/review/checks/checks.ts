import type { Evidence } from '../evidence.ts';
import type { Check, LayerName } from '../shapes.ts';
import { BOUNDARY } from './boundary.ts';
import { AUDIT, FILES, SECRETS } from './contents.ts';
import { LIFETIME, LIMITS } from './limits.ts';
import { APPROVALS, NETWORK } from './network.ts';
import type { Judges } from './verdict.ts';

export const JUDGES: Record<LayerName, Judges> = {
  boundary: BOUNDARY,
  network: NETWORK,
  files: FILES,
  secrets: SECRETS,
  lifetime: LIFETIME,
  limits: LIMITS,
  audit: AUDIT,
  approvals: APPROVALS,
};

export function checksOf(layer: LayerName, evidence: Evidence): Check[] {
  return Object.entries(JUDGES[layer]).flatMap(([id, judge]) => {
    const verdict = judge(evidence);
    return verdict ? { id, ...verdict } : [];
  });
}
