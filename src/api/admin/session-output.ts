import type { Writable } from 'node:stream';
import type { Approvals } from '../../approvals/approvals.ts';
import { send } from '../../core/frame-stream.ts';
import { encodeFrame, type Frame, FrameDecoder, jsonFrame } from '../../core/frames.ts';
import type { OutputMessage, SessionNotice } from '../../core/session-shapes.ts';
import type { Reading } from '../../sandboxes/output-log.ts';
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

/** Sends a session's log from a position. */
export async function sendOutput(
  approvals: Approvals,
  session: HostedSession,
  response: Writable,
  reading: Reading,
): Promise<void> {
  for await (const { frames, position, skipped } of session.log.excerpts(reading, () => session.state === 'ended')) {
    const shown = [...new FrameDecoder().push(frames)].map((frame) =>
      encodeFrame(withoutStaleQuestion(approvals, frame)),
    );
    if (skipped) shown.unshift(outputMessage(DROPPED));
    await send(response, Buffer.concat([...shown, outputMessage({ position })]));
  }
}
