import type { Setting } from '../setting.ts';
import type { Finding } from '../shapes.ts';

/**
 * A finding fails if hostile code in a sandbox could use it unaided, for harm that no layer stops. It is a note if that would
 * take a second fault, a caller's choice or a person's yes. Its id names its subject, so that to accept one accepts no other.
 */
export type Finder = (setting: Setting) => Iterable<Finding>;

const ofKind =
  (kind: Finding['kind']) =>
  (severity: Finding['severity'], id: string, problem: string, fix: string): Finding => ({
    id,
    kind,
    severity,
    problem,
    fix,
  });

export const tooWide = ofKind('too-wide');
export const nothingBehind = ofKind('nothing-behind');
export const ofHost = ofKind('host');
