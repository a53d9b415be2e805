import { closeSync, openSync } from 'node:fs';
import { StockadeError } from '../../core/errors.ts';
import { withFile } from '../disks.ts';
import { type Call, callSentry } from './control.ts';
import { drain, widePipe } from './descriptors.ffi.ts';

/** In the order that the sentry takes them, under the names that `runsc checkpoint` gives them. */
const FILES = ['checkpoint.img', 'pages_meta.img', 'pages.img'];

export interface CheckpointRequest {
  controlPath: string;
  directory: string;
  maxBytes: number;
  signal: AbortSignal;
}

/**
 * The sentry writes to pipes, and root copies the bytes unread. So it cannot fill the host's disk, or change a memory
 * once that is proven, and the files' cache does not count against a guest that is near its limit.
 */
export async function writeCheckpoint({ controlPath, directory, maxBytes, signal }: CheckpointRequest): Promise<void> {
  let total = 0;
  const copy = (pipe: number, name: string): Promise<void> =>
    withFile(`${directory}/${name}`, 'wx', async (file) => {
      for await (const bytes of drain(pipe, file, signal)) {
        total += bytes;
        if (total > maxBytes)
          throw new StockadeError('exhausted', "The checkpoint is far larger than the sandbox's memory");
      }
    }).finally(() => closeSync(pipe));
  const pipes = FILES.map(widePipe);
  const copies = pipes.map(({ read }, index) => copy(read, FILES[index] as string));
  const arg = {
    metadata: { compression: 'none' },
    MemoryFileSaveOpts: { ExcludeCommittedZeroPages: true },
    have_pages_file: true,
    Resume: true,
  };
  const files = pipes.map(({ write }) => write);
  // A failed copy explains a failed call, and not the other way round.
  const steps = [...copies, handOver(controlPath, { method: 'containerManager.Checkpoint', arg, files, signal })];
  const failure = (await Promise.allSettled(steps)).find((step) => step.status === 'rejected');
  if (failure) throw failure.reason;
}

/** Only the sentry reads them, and by then it is under its seccomp filter. */
export function readCheckpoint(controlPath: string, directory: string, signal: AbortSignal): Promise<void> {
  const files: number[] = [];
  try {
    for (const name of FILES) files.push(openSync(`${directory}/${name}`, 'r'));
  } catch (error) {
    for (const fd of files) closeSync(fd);
    throw error;
  }
  return handOver(controlPath, { method: 'containerManager.Restore', arg: { HavePagesFile: true }, files, signal });
}

/**
 * Until a sentry has sampled the host's clock twice, a second apart, each reading of its guest's is a system call. Node
 * makes two thousand as it starts. A checkpoint brings the second sample forward, and with no guest yet costs little.
 */
export function calibrateClock(controlPath: string, signal: AbortSignal): Promise<void> {
  const arg = { metadata: { compression: 'none' }, Resume: true };
  const files = [openSync('/dev/null', 'w')];
  return handOver(controlPath, { method: 'containerManager.Checkpoint', arg, files, signal });
}

async function handOver(controlPath: string, call: Call & { files: number[] }): Promise<void> {
  try {
    return callSentry(controlPath, call);
  } finally {
    for (const fd of call.files) closeSync(fd);
  }
}
