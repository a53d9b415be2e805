import { listed } from '../../policy/wording.ts';
import type { Evidence } from '../evidence.ts';
import type { Check } from '../shapes.ts';

export type Verdict = Omit<Check, 'id'>;

/** By id. Each is pure. One that gives nothing does not apply to this policy or tier. */
export type Judges = Record<string, (evidence: Evidence) => Verdict | undefined>;

export const passed = (found: string): Verdict => ({ status: 'passed', found });
export const failed = (found: string): Verdict => ({ status: 'failed', found });
export const notRun = (found: string): Verdict => ({ status: 'not-run', found });

export function unless(faults: (string | false)[], problem: string, found: string): Verdict {
  const real = faults.filter((fault) => fault !== false);
  return real.length > 0 ? failed(`${problem}: ${listed(real)}`) : passed(found);
}

/** Those of `names` whose outcome is none of `expected`. One that the guest left out is among them. */
export function otherThan(expected: string[], outcomes: Record<string, string>, names: string[]): string[] {
  return names.filter((name) => !expected.includes(outcomes[name] ?? ''));
}
