import { Socket } from 'node:net';
import { StockadeError } from '../../core/errors.ts';
import { sendTo } from './descriptors.ffi.ts';

const SUCCESS = Buffer.from('{"success":true,');
const MAX_REPLY_BYTES = 2048;
const QUIET_MS = 50;

export interface Call {
  method: string;
  arg?: unknown;
  files?: number[];
  signal?: AbortSignal;
}

/** Whatever a sentry or a gofer said, made safe to show. */
export function printable(bytes: Buffer): string {
  return bytes.toString('latin1', 0, MAX_REPLY_BYTES).replace(/[^ -~]+/g, ' ');
}

/**
 * Makes one call on a sentry's control socket. It has been sent when this returns. A guest may have taken the sentry
 * over, so root parses no reply: it compares the first bytes with those of a success, and passes any others on as text.
 */
export function callSentry(path: string, { method, arg = null, files = [], signal }: Call): Promise<void> {
  const socket = new Socket({ fd: sendTo(path, JSON.stringify({ method, arg }), files), signal });
  return new Promise((resolve, reject) => {
    let reply = Buffer.alloc(0);
    socket.on('error', reject).on('data', (bytes: Buffer) => {
      reply = Buffer.concat([reply, bytes]);
      if (reply.subarray(0, SUCCESS.length).equals(SUCCESS)) resolve(void socket.destroy());
      else if (reply.length >= MAX_REPLY_BYTES) socket.destroy();
      else socket.setTimeout(QUIET_MS, () => socket.destroy());
    });
    socket.on('close', () =>
      reject(new StockadeError('internal', `gVisor failed in ${method}: ${printable(reply) || 'it has ended'}`)),
    );
  });
}
