import { StockadeError } from '../../core/errors.ts';
import type { SlotLimits } from '../requests.ts';
import type { KernelRuntime, RuntimeSettings } from '../runtime.ts';

function refuse(): never {
  throw new StockadeError('unsupported', 'This version cannot run the microVM tier');
}

export class MicrovmRuntime implements KernelRuntime {
  readonly settings: RuntimeSettings;
  start = refuse;
  fingerprint = refuse;
  save = refuse;
  carryOn = refuse;
  hostLimits = (limits: SlotLimits): SlotLimits => limits;
  forget = (_slot: string): void => {};

  constructor(settings: RuntimeSettings) {
    this.settings = settings;
  }
}
