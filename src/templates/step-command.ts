import type { CommandConfig } from '../channel/protocol.ts';
import { StockadeError } from '../core/errors.ts';
import type { BytesKind } from '../core/frames.ts';
import type { Workbench } from '../sandboxes/workbenches.ts';
import type { Job } from './job.ts';

/** Runs a command to its end, and then kills what it left running. It throws unless the command succeeded. */
export async function* outputOf(
  { parts }: Job,
  bench: Workbench,
  request: { user: string; config: CommandConfig },
): AsyncGenerator<{ kind: BytesKind; bytes: Buffer }> {
  const command = await parts.commands.start(bench.visit, { ...request, stdin: false });
  let reply = await command.next();
  for (; reply.kind !== 'end'; reply = await command.next()) yield reply;
  const { code, signal: killer, limit } = reply.end;
  if (code !== 0) {
    const how = killer ? `It was ended by signal ${killer}` : `It exited with status ${code}`;
    throw new StockadeError('invalid_argument', limit ? `${how}, and ${limit}` : how);
  }
  const kill = await bench.call('signal', { process: { pid: command.pid }, signal: 'SIGKILL' });
  await kill.result().catch((error: unknown) => {
    if (StockadeError.from(error).code !== 'not_found') throw error;
  });
}
