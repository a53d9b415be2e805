import { StockadeError } from '../../core/errors.ts';
import { sendJson } from '../../core/json-reply.ts';
import type { BrokerRoute } from '../broker-call.ts';
import { plain, type Unit } from './amount.ts';
import type { Ledger } from './ledger.ts';
import { leftOf } from './limits.ts';

/** Tells an agent what it has spent and what it has left. */
export function budgetRoute(ledger: Ledger): BrokerRoute {
  return {
    prefix: 'budget',
    async serve(call) {
      if (call.request.method !== 'GET' || !/^\/budget\/?$/.test(call.path))
        throw new StockadeError('not_found', 'The budget can only be read', { hint: 'Send GET /budget.' });
      const { spent, limits } = await ledger.standing(call);
      const least = (unit: Unit): number | null => {
        const left = limits.filter((limit) => limit.unit === unit).map((limit) => plain(leftOf(limit), unit));
        return left.length > 0 ? Math.min(...left) : null;
      };
      sendJson(call.response, 200, {
        spent,
        remaining: { usd: least('usd'), tokens: least('tokens') },
        budgets: limits.map((limit) => ({
          setBy: limit.setBy,
          period: limit.period,
          unit: limit.unit,
          limit: plain(limit.limit, limit.unit),
          remaining: plain(leftOf(limit), limit.unit),
          reserved: plain(limit.held, limit.unit),
        })),
      });
    },
  };
}
