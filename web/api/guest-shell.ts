import type { ProcessEvent } from '../../src/client/commands.ts';
import { inSandbox } from './guest-files.ts';
import { type Bytes, framesOf, fromBase64, messageFrame, toBase64 } from './streams.ts';

const SHELL = { cmd: '/bin/sh', args: ['-c', 'command -v bash >/dev/null && exec bash -l; exec sh -l'] };

export interface Size {
  cols: number;
  rows: number;
}

/** A shell on a terminal in a sandbox. It is hung up on when `signal` fires, or the page is closed. */
export class GuestShell {
  readonly #sandbox: string;
  readonly #signal: AbortSignal;
  #pid: number | undefined;
  #typed: number[] = [];
  #isSending = false;

  constructor(sandbox: string, signal: AbortSignal) {
    this.#sandbox = sandbox;
    this.#signal = signal;
    const hangUp = (): void => void this.#tell('SendSignal', { signal: 'SIGNAL_SIGHUP' }, true);
    signal.addEventListener('abort', hangUp);
    addEventListener('pagehide', hangUp, { signal });
  }

  /** Gives its output until it ends. */
  async *run(size: Size): AsyncGenerator<Bytes> {
    const headers = { 'Content-Type': 'application/connect+json', 'Stockade-Raw': '1' };
    const body = messageFrame({ process: { ...SHELL, envs: { TERM: 'xterm-256color' } }, pty: { size } });
    const call = { headers, body, signal: this.#signal };
    try {
      for await (const { value } of framesOf(await inSandbox(this.#sandbox, 'POST', '/process.Process/Start', call))) {
        const { start, data } = (value?.event ?? {}) as ProcessEvent;
        if (data?.pty) yield fromBase64(data.pty);
        if (!start) continue;
        this.#pid = start.pid;
        void this.#send();
      }
    } finally {
      this.#pid = undefined;
    }
  }

  type(text: string): void {
    for (const byte of new TextEncoder().encode(text)) this.#typed.push(byte);
    void this.#send();
  }

  resize(size: Size): void {
    void this.#tell('Update', { pty: { size } });
  }

  /** One request at a time, or keys could overtake each other. */
  async #send(): Promise<void> {
    if (this.#isSending) return;
    this.#isSending = true;
    while (this.#pid !== undefined && this.#typed.length > 0)
      await this.#tell('SendInput', { input: { pty: toBase64(Uint8Array.from(this.#typed.splice(0))) } });
    this.#isSending = false;
  }

  /** Whatever makes this fail ends the output too, which says why. */
  async #tell(method: string, request: object, keepalive = false): Promise<void> {
    if (this.#pid === undefined) return;
    const json = { process: { pid: this.#pid }, ...request };
    await inSandbox(this.#sandbox, 'POST', `/process.Process/${method}`, { json, keepalive }).catch(() => {});
  }
}
