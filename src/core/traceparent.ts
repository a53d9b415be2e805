import type { IncomingMessage } from 'node:http';

/** The caller's place in its own trace, as W3C Trace Context has it. One that is malformed is ignored, as that asks. */
export function traceparentOf({ headers: { traceparent } }: IncomingMessage): string | undefined {
  return /^00-[\da-f]{32}-[\da-f]{16}-[\da-f]{2}$/.exec(String(traceparent))?.[0];
}
