import { isUtf8 } from 'node:buffer';
import { createHash, type Hash } from 'node:crypto';
import { formatBytes, MiB } from '../core/units.ts';
import {
  conflictOf,
  EMPTY_CHAIN,
  ErasureCheck,
  faultOf,
  type Head,
  requireCheckable,
  shortfallOf,
  type Verification,
  type WholeEntry,
} from './chain.ts';
import { type Checkpoint, readCheckpoint } from './checkpoint.ts';
import type { Selection } from './query.ts';

export interface FileTerms {
  /** Public keys, each on one line. */
  keys: string[];
  /** Heads that were kept elsewhere. */
  noted?: Head[];
  /** The file may begin with any batch of a sink's. */
  partial?: boolean;
}

export interface FileVerification extends Verification {
  /** When the last checkpoint was signed. */
  signedAtMs?: number;
  filter?: Selection;
}

const MAX_LINE_BYTES = 128 * MiB;
const PAYLOAD = ',"payload":';
const NO_START = 'The opening checkpoint is missing: a beginning has been cut off';

/** Ends a check. Its message completes "Line 7: ". */
class Fault extends Error {}

function refuseIf(problem: string | false | undefined): void {
  if (problem) throw new Fault(problem);
}

/** `readline` would hold a line of any length, and takes a lone CR for the end of one. */
async function* linesOf(chunks: AsyncIterable<Buffer> | Iterable<Buffer>): AsyncGenerator<Buffer> {
  let pieces: Buffer[] = [];
  let bytes = 0;
  for await (const chunk of chunks) {
    let from = 0;
    for (let end = chunk.indexOf(10); end !== -1; from = end + 1, end = chunk.indexOf(10, from)) {
      yield Buffer.concat([...pieces, chunk.subarray(from, end)]);
      pieces = [];
      bytes = 0;
    }
    pieces.push(chunk.subarray(from));
    bytes += chunk.length - from;
    refuseIf(bytes > MAX_LINE_BYTES && `The next line is longer than ${formatBytes(MAX_LINE_BYTES)}`);
  }
  if (bytes > 0) yield Buffer.concat(pieces);
}

function parseEntry(line: string): WholeEntry {
  const split = line.indexOf(PAYLOAD);
  try {
    const entry = JSON.parse(`${line.slice(0, split)}}`);
    if (split > 0 && Number.isSafeInteger(entry.seq))
      return { ...entry, payload: line.slice(split + PAYLOAD.length, -1) };
  } catch {
    // It is refused below.
  }
  throw new Fault('This is neither an entry nor a checkpoint');
}

interface Batch {
  start: Checkpoint;
  head: Head;
  digest: Hash;
  /** Those that no earlier batch held. */
  entries: number;
}

/** Follows a file line by line. A file is one export, or a sink's batches, of which any may have arrived twice. */
class FileCheck {
  readonly #terms: Required<FileTerms>;
  readonly #erasures = new ErasureCheck();
  #first: Checkpoint | undefined;
  #batch: Batch | undefined;
  /** The furthest end so far. */
  #end: Checkpoint | undefined;
  #entries = 0;

  constructor(terms: FileTerms) {
    this.#terms = { keys: terms.keys, noted: terms.noted ?? [], partial: terms.partial ?? false };
  }

  take(line: string): void {
    if (line.startsWith('{"checkpoint":')) this.#takeCheckpoint(line);
    else this.#takeEntry(line);
  }

  #takeCheckpoint(line: string): void {
    const checkpoint = readCheckpoint(line);
    if (!checkpoint) throw new Fault('This checkpoint has been changed');
    const { key } = checkpoint;
    refuseIf(!this.#terms.keys.includes(key) && `This is signed with another key than was given: ${key}`);
    refuseIf(conflictOf(checkpoint, this.#known()));
    if (this.#batch) this.#takeEnd(checkpoint, this.#batch);
    else this.#takeStart(checkpoint, line);
  }

  /** For a file whose every line was taken. */
  finish(): string | undefined {
    if (this.#batch) return 'The file has no closing checkpoint: its end has been cut off';
    return this.#end ? shortfallOf(this.#end, this.#terms.noted) : 'The file is empty';
  }

  /** Only what a closing checkpoint covers is counted. */
  result(problem: string | undefined): FileVerification {
    const { seq, hash } = this.#end ?? this.#first ?? EMPTY_CHAIN;
    const { seq: after = 0, filter } = this.#first ?? {};
    const head = { seq, hash };
    const { erased } = this.#erasures;
    return { ok: !problem, entries: this.#entries, erased, after, head, problem, signedAtMs: this.#end?.at, filter };
  }

  #known(): Head[] {
    return this.#end ? [this.#end, ...this.#terms.noted] : this.#terms.noted;
  }

  #takeStart(start: Checkpoint, line: string): void {
    refuseIf(start.checkpoint !== 'start' && NO_START);
    if (this.#first && this.#end) {
      refuseIf((start.filter ?? this.#first.filter) && 'A filtered export must be alone in its file');
      refuseIf(start.seq > this.#end.seq && `Entries ${this.#end.seq + 1} to ${start.seq} are missing`);
      refuseIf(start.seq < this.#first.seq && 'This batch belongs before the first');
    } else {
      const isCut = start.continues && !this.#terms.partial;
      refuseIf(
        isCut && `The batches up to entry ${start.seq} are missing. If they are in another file, give --partial`,
      );
      refuseIf(start.filter && this.#terms.noted.length > 0 && 'A filtered export cannot be checked against a head');
      requireCheckable(start, this.#terms.noted);
      this.#first = start;
    }
    this.#batch = { start, head: start, digest: createHash('sha256').update(`${line}\n`), entries: 0 };
  }

  #takeEntry(line: string): void {
    const entry = parseEntry(line);
    const batch = this.#batch;
    if (!batch) throw new Fault(NO_START);
    if (!batch.start.filter) refuseIf(faultOf(batch.head, entry, this.#known(), this.#erasures));
    batch.head = entry;
    batch.digest.update(`${line}\n`);
    if (entry.seq > (this.#end?.seq ?? 0)) batch.entries++;
  }

  #takeEnd(end: Checkpoint, batch: Batch): void {
    refuseIf(end.checkpoint !== 'end' && 'The closing checkpoint before this one is missing');
    if (!batch.start.filter) refuseIf(shortfallOf(batch.head, [end]) ?? conflictOf(batch.head, [end]));
    refuseIf(batch.digest.digest('hex') !== end.digest && 'The lines above are not the ones that were signed');
    refuseIf(end.problem && `The log was broken when this was exported. ${end.problem}`);
    this.#entries += batch.entries;
    if (end.seq >= (this.#end?.seq ?? 0)) this.#end = end;
    this.#batch = undefined;
  }
}

/** Needs nothing but the file and the public key, and holds one line at a time. */
export async function verifyFile(
  chunks: AsyncIterable<Buffer> | Iterable<Buffer>,
  terms: FileTerms,
): Promise<FileVerification> {
  const check = new FileCheck(terms);
  let number = 0;
  try {
    for await (const bytes of linesOf(chunks)) {
      number++;
      refuseIf(!isUtf8(bytes) && 'This is not UTF-8. A shell that saved it as UTF-16 has changed it');
      // This also drops a BOM and a CR.
      const line = bytes.toString().trim();
      if (line !== '') check.take(line);
    }
  } catch (error) {
    if (error instanceof Fault) return check.result(`Line ${number}: ${error.message}`);
    throw error;
  }
  return check.result(check.finish());
}
