import type { ServerResponse } from 'node:http';
import { StockadeError } from '../../core/errors.ts';
import { FrameKind, jsonFrame } from '../../core/frames.ts';
import { hangUpSignal } from '../../core/request-body.ts';
import { MiB } from '../../core/units.ts';
import type { Watcher } from '../../deployments/parts.ts';
import { beginFrames } from './frame-reply.ts';

const MAX_UNREAD_BYTES = 4 * MiB;
const MISSED = jsonFrame('message', { type: 'dropped', message: 'Some output came too fast to be shown' });

/**
 * Makes a change, which a hang-up cancels. With `progress` the reply becomes frames once there is something to tell, so
 * a refusal before that keeps its status.
 */
export async function watched<T>(
  response: ServerResponse,
  progress: boolean,
  change: (watcher: Watcher) => Promise<T>,
): Promise<T> {
  const signal = hangUpSignal(response);
  if (!progress) return change({ signal });
  const begun = (): ServerResponse => (response.headersSent ? response : beginFrames(response));
  let isMissing = false;
  const onFrame = (frame: Buffer): void => {
    if (response.writableEnded) return;
    // A flood of output must not crowd out a request for approval.
    const isFull = response.writableLength > MAX_UNREAD_BYTES * (frame[0] === FrameKind.message ? 2 : 1);
    if (!isFull || !isMissing) begun().write(isFull ? MISSED : frame);
    isMissing = isFull;
  };
  try {
    const result = await change({ signal, onFrame });
    begun().end(jsonFrame('done', result));
    return result;
  } catch (error) {
    if (response.headersSent) response.end(jsonFrame('error', StockadeError.from(error)));
    throw error;
  }
}
