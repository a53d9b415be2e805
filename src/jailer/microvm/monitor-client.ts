import { once } from 'node:events';
import { createWriteStream } from 'node:fs';
import { connect } from 'node:net';
import { pipeline } from 'node:stream/promises';
import { StockadeError } from '../../core/errors.ts';
import { RpcPeer } from '../../core/rpc.ts';
import { terminalText } from '../../core/terminal-text.ts';
import { KiB, MiB } from '../../core/units.ts';
import type { MonitorRequests } from './monitor-protocol.ts';

/** A guest that boots under emulation, on a share of one processor, is the slowest. */
const PATIENCE_MS = 170_000;
const MAX_REPLY_BYTES = 32 * KiB;

/** The jailer's side of one monitor. It takes a number or a short error from it, and stores memory unread. */
export class MonitorClient {
  readonly sockets: { requests: string; memoryOut: string };

  constructor(prefix: string) {
    this.sockets = { requests: `${prefix}.sock`, memoryOut: `${prefix}-memory.sock` };
  }

  async ask<M extends keyof MonitorRequests>(method: M, request: MonitorRequests[M]): Promise<unknown> {
    const signal = AbortSignal.timeout(PATIENCE_MS);
    const socket = connect({ path: this.sockets.requests, signal }).on('error', () => {});
    const peer = new RpcPeer(socket, { name: 'its monitor', maxMessageBytes: MAX_REPLY_BYTES });
    try {
      return await peer.call(method, request);
    } catch (error) {
      const { code, message } = StockadeError.from(error);
      if (signal.aborted) throw new StockadeError('timeout', `The microVM did not answer in ${PATIENCE_MS / 1000} s`);
      if (code === 'conflict') throw new StockadeError(code, terminalText(message));
      throw new StockadeError(
        'internal',
        `The microVM failed: ${code === 'unavailable' ? 'it ended' : terminalText(message)}`,
      );
    } finally {
      peer.close();
    }
  }

  async save(path: string, maxBytes: number, signal?: AbortSignal): Promise<void> {
    const socket = connect({ path: this.sockets.memoryOut, signal });
    try {
      await once(socket, 'connect');
      const file = createWriteStream(path, { mode: 0o600, highWaterMark: 4 * MiB });
      socket.on('data', () => {
        if (socket.bytesRead > maxBytes) socket.destroy(new Error('The microVM sent more memory than it has'));
      });
      const [, sentBytes] = await Promise.all([pipeline(socket, file), this.ask('save', null)]);
      if (sentBytes !== file.bytesWritten) throw new StockadeError('internal', "The microVM's memory was cut short");
    } finally {
      socket.destroy();
    }
  }
}
