export type Step = 'ready' | 'started' | 'waiting' | 'done';

const STEP = /^\{\s*"type"\s*:\s*"(ready|started|waiting|done)"\s*\}\s*$/;
const MAX_STEP_BYTES = 64;
const NEWLINE = 0x0a;

/** Picks a kernel's steps out of its lines. The rest passes as it comes, so that no result is ever held in the agent. */
export class EventSorter {
  /** The start of a line that may yet be a step. Unset in the rest of one that cannot. */
  #head: Buffer | undefined = Buffer.alloc(0);

  *push(chunk: Buffer): Generator<Step | Buffer> {
    for (let at = 0; at < chunk.length; ) {
      const end = chunk.indexOf(NEWLINE, at) + 1;
      const piece = chunk.subarray(at, end || chunk.length);
      at += piece.length;
      const mayBeStep = this.#head !== undefined && this.#head.length + piece.length <= MAX_STEP_BYTES;
      const bytes = this.#head ? Buffer.concat([this.#head, piece]) : piece;
      this.#head = end ? Buffer.alloc(0) : mayBeStep ? bytes : undefined;
      if (!mayBeStep) yield bytes;
      else if (end) yield (STEP.exec(bytes.toString('latin1'))?.[1] as Step | undefined) ?? bytes;
    }
  }
}
