import type { CallToolResult } from '@modelcontextprotocol/server';
import type { z } from 'zod';
import { parseInput } from '../../core/parse.ts';
import { parseTraceparent } from '../../core/traceparent.ts';
import { noteFailure } from '../failures.ts';
import { noteText, type ToolRequest } from './front.ts';
import { type Arguments, TOOLS, type ToolName } from './tool-list.ts';
import { runCode } from './tools/code.ts';
import { runCommand } from './tools/commands.ts';
import { editFile, listFiles, readFile, writeFile } from './tools/files.ts';
import { preview } from './tools/preview.ts';
import { screenshot } from './tools/screenshot.ts';
import { restore, snapshot } from './tools/snapshots.ts';
import { type CallParts, type Outcome, type ToolContext, textOutcome } from './tools/tool-context.ts';

const HANDLERS: { [N in ToolName]: (context: ToolContext, args: Arguments<N>) => Promise<Outcome> } = {
  run_code: runCode,
  run_command: runCommand,
  read_file: readFile,
  write_file: writeFile,
  edit_file: editFile,
  list_files: listFiles,
  preview,
  screenshot,
  snapshot,
  restore,
};

/** A program that is denied may well exit with 0, as curl does. A page may be worth seeing without one of its parts. */
const FAILED_BY_DENIAL: ToolName[] = ['run_code', 'run_command'];

async function attempt<N extends ToolName>(parts: CallParts, name: N, tool: ToolRequest): Promise<Outcome> {
  const { services, workspace, caller, request } = parts;
  const asker = { project: caller.project, actor: caller.id, sandbox: undefined as string | undefined };
  try {
    const args = parseInput(TOOLS[name].input as z.ZodType, tool.arguments, `The input of ${name}`) as Arguments<N>;
    const sandbox = await workspace.sandbox();
    asker.sandbox = sandbox.record.id;
    tool.signal.throwIfAborted();
    const traceparent = parseTraceparent(tool.traceparent ?? request.headers.traceparent);
    const visit = { sandbox, actor: caller.id, signal: tool.signal, traceparent };
    const { denials } = workspace;
    const before = denials.count;
    const outcome = await HANDLERS[name]({ ...parts, visit }, args);
    const isError = outcome.isError || (denials.count > before && FAILED_BY_DENIAL.includes(name));
    return { ...outcome, isError, facts: { ...outcome.facts, sandbox: asker.sandbox } };
  } catch (cause) {
    if (tool.signal.aborted) throw cause;
    const { code, message } = noteFailure(services, request, asker, cause);
    const next = code === 'sandbox_gone' && !services.sandboxes.find(asker.sandbox ?? '');
    return textOutcome(next ? `${message}. The next call starts a new one.` : message, true);
  }
}

/** All that goes wrong is a result, which the model gets to read. */
export async function callTool(parts: CallParts, tool: ToolRequest): Promise<CallToolResult> {
  const { text, images = [], isError, facts = {} } = await attempt(parts, tool.name, tool);
  // Nobody reads the result of a cancelled call, so the notes wait for the next.
  tool.signal.throwIfAborted();
  const news = parts.workspace.takeNews();
  const lines = [...(news ? [noteText(news)] : []), text, ...parts.workspace.denials.take().map(noteText)];
  return {
    content: [{ type: 'text', text: lines.join('\n') }, ...images],
    isError,
    _meta: { 'stockade/facts': facts },
  };
}
