import { once } from 'node:events';
import { Worker } from 'node:worker_threads';

/** How long the main thread has to answer before its code is stopped by force. */
const PATIENCE_MS = 200;

/**
 * Runs in a thread of its own, from its text. Only `breakOnSigint` brings a signal to a thread; the outer one keeps the
 * handler installed between two of the inner. The inspector stops JavaScript and leaves the heap as it is.
 */
function watch(require: NodeJS.Require, patienceMs: number): void {
  const { runInThisContext } = require('node:vm');
  const { parentPort, workerData: answered } = require('node:worker_threads');
  const untilSignal = (work: () => void): void => {
    try {
      Object.assign(globalThis, { work });
      runInThisContext('work()', { breakOnSigint: true });
    } catch {}
  };
  const relay = (): void => {
    parentPort.postMessage('watching');
    for (;;) {
      untilSignal(() => Atomics.wait(answered, 1, 0));
      const answers = Atomics.load(answered, 0);
      const session = new (require('node:inspector').Session)();
      parentPort.postMessage('interrupt');
      // An interval may start the same loop again.
      for (let waitMs = patienceMs; Atomics.wait(answered, 0, answers, waitMs) === 'timed-out'; waitMs *= 2) {
        if (waitMs === patienceMs) session.connectToMainThread();
        if (Atomics.load(answered, 0) !== answers) break;
        session.post('Runtime.terminateExecution');
        // That may have stopped the listener of the last message.
        parentPort.postMessage('interrupt');
      }
      session.disconnect();
    }
  };
  for (;;) untilSignal(relay);
}

/** Calls `interrupted` after each SIGINT, even if the main thread is in a loop that never yields. */
export async function watchInterrupts(interrupted: () => void): Promise<void> {
  // A library's listener would take the signal from the watcher.
  for (const listener of (process as NodeJS.EventEmitter).listeners('newListener') as ((event: string) => void)[]) {
    process.off('newListener', listener).on('newListener', (event) => event === 'SIGINT' || listener(event as string));
  }
  const answered = new Int32Array(new SharedArrayBuffer(8));
  const source = `(${watch})(require, ${PATIENCE_MS})`;
  const worker = new Worker(source, { eval: true, workerData: answered, env: {}, execArgv: [] });
  worker.on('message', (message) => {
    if (message !== 'interrupt') return;
    Atomics.add(answered, 0, 1);
    Atomics.notify(answered, 0);
    interrupted();
  });
  await once(worker, 'message');
}
