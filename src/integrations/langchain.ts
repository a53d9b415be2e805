import { ToolMessage } from '@langchain/core/messages';
import { type StructuredToolInterface, type ToolRunnableConfig, tool } from '@langchain/core/tools';
import { listTools, type ToolName } from '../api/mcp/tool-list.ts';
import { StockadeError } from '../core/errors.ts';
import type { SandboxOptions } from './threads/options.ts';
import { Threads } from './threads/threads.ts';

export type { Image } from './threads/thread.ts';

const USUAL_TOOLS: ToolName[] = ['run_code', 'run_command', 'read_file', 'write_file', 'edit_file', 'list_files'];
const UNSEEN = '[stockade: The images went to the application. You cannot see them.]';

export interface SandboxToolOptions extends SandboxOptions {
  /** Default: run_code, run_command, read_file, write_file, edit_file and list_files. */
  tools?: ToolName[];
  /** Gives images to the model too, which must take them in a tool's result. They are always in the message's artifact. */
  showImages?: boolean;
}

export interface SandboxTools extends Array<StructuredToolInterface> {
  /** Ends the sandbox of one thread, or of all. A later call starts a new one. */
  close(threadId?: string): Promise<void>;
}

/** Tools for LangChain and LangGraph. Each `thread_id` gets a sandbox of its own, at its first call. */
export function sandboxTools(options: SandboxToolOptions = {}): SandboxTools {
  const { tools = USUAL_TOOLS, showImages = false, ...settings } = options;
  const threads = new Threads('stockade/langchain', settings);
  const known = listTools();

  async function call(name: string, args: unknown, { configurable, signal, toolCall }: ToolRunnableConfig) {
    const thread = threads.of(configurable?.thread_id?.toString());
    const { text, images, isError, sandbox, exitCode } = await thread.call(name, args, signal);
    const withImages = showImages
      ? [{ type: 'text', text }, ...images.map((image) => ({ ...image }))]
      : `${text}\n${UNSEEN}`;
    const content = images.length === 0 ? text : withImages;
    if (!toolCall?.id) return content;
    const artifact = { sandboxId: sandbox, exitCode, images };
    return new ToolMessage({
      name,
      content,
      artifact,
      status: isError ? 'error' : 'success',
      tool_call_id: toolCall.id,
    });
  }

  const made = tools.map((name): StructuredToolInterface => {
    const definition = known.find((each) => each.name === name);
    if (!definition) {
      const hint = `Choose from ${known.map((each) => each.name).join(', ')}.`;
      throw new StockadeError('invalid_argument', `There is no tool "${name}"`, { hint });
    }
    const { description, inputSchema } = definition;
    const fields = { name, description, schema: inputSchema as { type: 'object' }, verboseParsingErrors: true };
    return tool((args: unknown, config: ToolRunnableConfig) => call(name, args, config), fields);
  });
  return Object.assign(made, { close: (threadId?: string) => threads.close(threadId?.toString()) });
}
