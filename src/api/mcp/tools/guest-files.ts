import { KiB } from '../../../core/units.ts';
import { inSandbox } from '../../admin/sandbox-routes.ts';
import { forAtMost, scratchPath, type ToolContext } from './tool-context.ts';

export const FILE_TIMEOUT_MS = 50_000;
const PIECE_BYTES = 64 * KiB;

export interface FilePart {
  bytes: Buffer;
  start: number;
  /** Of the whole file. It is 0 where the kernel makes the content up as it is read. */
  size: number;
}

/** Reads to the end, or until it has more bytes than `limitFor` gives for the first of them. */
export function readPart(
  { services, visit }: ToolContext,
  { path, offset = 0 }: { path: string; offset?: number },
  limitFor: (first: Buffer) => number,
): Promise<FilePart> {
  return forAtMost(FILE_TIMEOUT_MS, visit, async (timed) => {
    const range = offset === 0 ? undefined : { first: offset };
    const call = await services.guests.call(timed, 'read', { ...inSandbox(visit.sandbox, { path }), range });
    const { size, start } = await call.opening();
    const pieces: Buffer[] = [];
    let room: number | undefined;
    for await (const piece of call.bytes()) {
      pieces.push(Buffer.from(piece));
      room = (room ?? limitFor(piece)) - piece.length;
      if (room < 0) break;
    }
    return { bytes: Buffer.concat(pieces), start, size };
  });
}

/** Gives the file's absolute path. */
export function writeWhole({ services, visit }: ToolContext, path: string, bytes: Buffer): Promise<string> {
  return forAtMost(FILE_TIMEOUT_MS, visit, async (timed) => {
    const call = await services.guests.call(timed, 'write', { ...inSandbox(visit.sandbox, { path }), metadata: {} });
    const pieces = Array.from({ length: Math.ceil(bytes.length / PIECE_BYTES) }, (_, index) =>
      bytes.subarray(index * PIECE_BYTES, (index + 1) * PIECE_BYTES),
    );
    return (await call.upload(pieces)).path;
  });
}

/** For the part of an output that is not shown. */
export const saverFor =
  (context: ToolContext) =>
  (bytes: Buffer): Promise<string> =>
    writeWhole(context, scratchPath('output'), bytes);
