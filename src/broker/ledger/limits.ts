import type { BudgetPeriod, Project } from '../../access/projects.ts';
import { StockadeError } from '../../core/errors.ts';
import type { Budget } from '../../sandboxes/session-grant.ts';
import type { BrokerCall } from '../broker-call.ts';
import type { Account } from './account.ts';
import { type Amount, describe, greater, limitOf, UNITS, type Unit } from './amount.ts';
import { dayOf } from './books.ts';

/** One budget in one unit, as it stands now. */
export interface Limit {
  setBy: 'policy' | 'session' | 'project';
  period: BudgetPeriod;
  unit: Unit;
  limit: bigint;
  spent: bigint;
  held: bigint;
}

export interface Accounts {
  session: Account;
  project: Account;
}

export function limitsOf({ policy, session }: BrokerCall, project: Project, accounts: Accounts): Limit[] {
  const today = dayOf(Date.now());
  const limits = (setBy: Limit['setBy'], budget: Budget | undefined, account: Account, period: BudgetPeriod): Limit[] =>
    UNITS.flatMap((unit) => {
      const limit = limitOf(budget, unit);
      if (limit === undefined) return [];
      return { setBy, period, unit, limit, spent: account.spent(period, today)[unit], held: account.held[unit] };
    });
  const ofProject = { usd: project.budgetUsd ?? undefined, tokens: project.budgetTokens ?? undefined };
  return [
    ...limits('policy', policy.models?.budget, accounts.session, 'total'),
    ...limits('session', session.budget, accounts.session, 'total'),
    ...limits('project', ofProject, accounts.project, project.budgetPeriod),
  ];
}

export const leftOf = ({ limit, spent }: Limit): bigint => greater(limit - spent, 0n);

/** The tightest that could not pay this even if no other call were in flight. */
export function tooSmallFor(limits: Limit[], amount: Amount): Limit | undefined {
  const short = limits.filter((limit) => amount[limit.unit] > leftOf(limit));
  return short.sort((a, b) => Number(leftOf(a) - leftOf(b)))[0];
}

export function hasRoomFor(limits: Limit[], amount: Amount): boolean {
  return limits.every((limit) => amount[limit.unit] <= greater(leftOf(limit) - limit.held, 0n));
}

export function overBudget(call: BrokerCall, limit: Limit, model: string, amount: Amount): StockadeError {
  const { setBy, period, unit } = limit;
  const size = describe(limit.limit, unit);
  const flag = unit === 'usd' ? '--budget' : '--budget-tokens';
  const [budget, fix] = {
    policy: [
      `The session's budget of ${size}, set by the policy "${call.policy.name}",`,
      `raise models.budget.${unit} in that policy`,
    ],
    session: [`The session's budget of ${size}`, 'start a session with a larger budget'],
    project: [
      `The budget of the project "${call.project}", ${size} ${period === 'total' ? 'in all' : `a ${period}`},`,
      `have an operator run: stockade projects set ${call.project} ${flag} <more>`,
    ],
  }[setBy];
  const left = describe(leftOf(limit), unit);
  const message = `${budget} has ${left} left, and this call to ${model} could cost ${describe(amount[unit], unit)}`;
  return new StockadeError('over_budget', message, { hint: `Send less input or ask for less output, or ${fix}` });
}
