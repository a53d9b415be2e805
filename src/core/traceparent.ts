import type { IncomingMessage } from 'node:http';

/** The caller's place in its own trace, as W3C Trace Context has it. One that is malformed is ignored, as that asks. */
export function parseTraceparent(given: unknown): string | undefined {
  return typeof given === 'string' ? /^00-[\da-f]{32}-[\da-f]{16}-[\da-f]{2}$/.exec(given)?.[0] : undefined;
}

export const traceparentOf = ({ headers }: IncomingMessage): string | undefined =>
  parseTraceparent(headers.traceparent);
