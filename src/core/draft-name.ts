/**
 * For a file that is made exclusively, so it need only be unlikely to be taken. Copies of one sandbox draw the same
 * random numbers, but not in the same nanosecond.
 */
export function draftName(): string {
  return `.stockade-${Math.random().toString(36).slice(2)}${process.hrtime.bigint().toString(36)}`;
}
