import type { Reservation, Spend, Wanted } from './reservation.ts';

export class Ledger {
  async reserve({ maxOutputTokens }: Wanted): Promise<Reservation> {
    return { maxOutputTokens, settle: () => ({ usd: 0, tokens: 0 }), cancel() {} };
  }

  async spendOf(_project: string, _session: string): Promise<Spend & { calls: number }> {
    return { usd: 0, tokens: 0, calls: 0 };
  }
}
