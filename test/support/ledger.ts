import { onTestFinished } from 'vitest';
import { Books } from '../../src/broker/ledger/books.ts';
import { Journal } from '../../src/broker/ledger/journal.ts';
import { Ledger } from '../../src/broker/ledger/ledger.ts';
import { sumUsage } from '../../src/broker/ledger/report.ts';
import { openStore } from '../../src/store/store.ts';
import { scratchDirectory } from './scratch.ts';

/** A thousandth of a dollar for each token in, and two for each token out. */
const PRICES = { 'p/m': { rates: { input: 1000, output: 2000 }, tiers: [] } };

/** A ledger on a real database, as a server opens it in one boot of its host. In a cluster that is null. */
export async function openLedger({ path = `${scratchDirectory()}/db`, boot = 'first', prices = PRICES, project } = {}) {
  const store = await openStore(path);
  const books = new Books(store, () => {});
  const journal = new Journal(store, books, boot ?? undefined);
  const settings = { budgetUsd: null, budgetTokens: null, budgetPeriod: 'month', ...project };
  await journal.recover();
  const ledger = new Ledger({ store, books, journal, projects: { get: () => settings }, prices: () => prices });
  const close = () => {
    ledger.close();
    return books.close();
  };
  onTestFinished(() => close().finally(() => store.close()));
  return {
    ...{ path, store, books, ledger, settings, close },
    /** Unless told otherwise it could cost $0.30, and 200 tokens. */
    reserve({ id = 's', budget, policyBudget, signal = new AbortController().signal, ...wanted } = {}) {
      const policy = { name: 'coder', models: { budget: policyBudget } };
      const call = { project: 'acme', session: { id, budget }, policy, signal };
      const provider = { name: 'p', url: 'http://127.0.0.1:1' };
      return ledger.reserve({ call, provider, model: 'm', maxInputTokens: 100, maxOutputTokens: 100, ...wanted });
    },
    report: (selection) => books.flush().then(() => sumUsage(store, { by: [], ...selection })),
  };
}
