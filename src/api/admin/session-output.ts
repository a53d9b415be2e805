import type { Writable } from 'node:stream';
import type { Approvals } from '../../approvals/approvals.ts';
import { send } from '../../core/frame-stream.ts';
import { encodeFrame, type Frame, FrameDecoder, jsonFrame } from '../../core/frames.ts';
import type { OutputMessage, SessionNotice } from '../../core/session-shapes.ts';
import type { HostedSession } from '../../sessions/hosted-session.ts';

export const outputMessage = (message: OutputMessage): Buffer => jsonFrame('message', message);

const DROPPED = {
  type: 'dropped',
  message: "Earlier output is not shown: a session's log keeps only so much (sessions.log)",
};

/** Nobody is to be asked about a request that has been settled. */
function withoutStaleQuestion(approvals: Approvals, frame: Frame): Frame {
  const notice = frame.kind === 'message' ? (frame.value as SessionNotice) : undefined;
  if (notice?.type !== 'approval.request' || approvals.isWaiting(String(notice.details?.id))) return frame;
  return { kind: 'message', value: { type: 'approval.settled', message: notice.message } };
}

/** Sends a session's log from a position. Readers share nothing but the database, so a slow one holds up nobody. */
export async function sendOutput(
  approvals: Approvals,
  session: HostedSession,
  response: Writable,
  { from, follow, signal }: { from: number; follow: boolean; signal: AbortSignal },
): Promise<void> {
  const { log } = session;
  const hasEnded = (): boolean => session.state === 'ended' && log.unwrittenBytes === 0;
  let position = from < 0 ? Math.max(log.end + from, 0) : Math.min(from, log.end);
  if (session.state === 'ended') await session.until(() => log.unwrittenBytes === 0, signal);
  const last = follow ? Infinity : log.end;
  await send(response, outputMessage({ position }));
  while (position < last) {
    await session.until(() => log.end > position || hasEnded(), signal);
    const batches = await log.read(position);
    if (batches.length === 0) return;
    for (const batch of batches) {
      const frames = [...new FrameDecoder().push(batch.frames)].map((frame) =>
        encodeFrame(withoutStaleQuestion(approvals, frame)),
      );
      if (batch.start > position) frames.unshift(outputMessage(DROPPED));
      position = batch.position;
      await send(response, Buffer.concat([...frames, outputMessage({ position })]));
    }
  }
}
