import { GiB, KiB } from '../core/units.ts';
import { section, size } from '../policy/fields.ts';

export const historySection = () =>
  section({ maxSize: size(KiB, 2 ** 50).optional() }).transform(({ maxSize }) => ({ maxBytes: maxSize ?? GiB }));

export interface HistorySettings {
  /** Of one session. */
  maxBytes: number;
}
