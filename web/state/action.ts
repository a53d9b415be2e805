import { useState } from 'preact/hooks';
import { StockadeError } from '../../src/core/errors.ts';
import { refresh } from './load.ts';

export interface Action<T> {
  /** It never throws. A second call while the first is under way does nothing. */
  run(task: () => Promise<T>): Promise<void>;
  isBusy: boolean;
  result?: T;
  error?: StockadeError;
}

export function useAction<T>(): Action<T> {
  const [state, setState] = useState<Omit<Action<T>, 'run'>>({ isBusy: false });
  const run = async (task: () => Promise<T>): Promise<void> => {
    if (state.isBusy) return;
    setState({ isBusy: true });
    try {
      setState({ isBusy: false, result: await task() });
    } catch (cause) {
      setState({ isBusy: false, error: StockadeError.from(cause) });
    }
    refresh();
  };
  return { ...state, run };
}
