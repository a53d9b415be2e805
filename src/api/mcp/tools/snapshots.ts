import type { Arguments } from '../tool-list.ts';
import { type Outcome, type ToolContext, textOutcome } from './tool-context.ts';

export async function snapshot({ workspace, visit }: ToolContext, { name }: Arguments<'snapshot'>): Promise<Outcome> {
  const hasMemory = await workspace.inTurn(() => workspace.saved.save(visit, name));
  const what = hasMemory ? 'files, variables and processes' : 'files, but not its variables or processes';
  return textOutcome(`Saved ${JSON.stringify(name)}, with the sandbox's ${what}.`);
}

export async function restore({ workspace, visit }: ToolContext, { name }: Arguments<'restore'>): Promise<Outcome> {
  const hasMemory = await workspace.inTurn(() => workspace.saved.restore(visit, name));
  const what = hasMemory
    ? 'Files, variables and processes are as they were then.'
    : 'The files are as they were then. The variables of run_code and all background commands are gone.';
  return textOutcome(`Restored ${JSON.stringify(name)}. ${what}`);
}
