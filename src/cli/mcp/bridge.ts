import { StdioServerTransport, serveStdio } from '@modelcontextprotocol/server/stdio';
import { newFront } from '../../api/mcp/front.ts';
import { terminalText } from '../../core/terminal-text.ts';
import { say } from '../../setup/progress.ts';
import { type McpOptions, RemoteSession } from './remote-session.ts';

/** Serves MCP on stdio until the host closes it. Only calls go to a server, so the host's start-up waits for none. */
export async function bridge(options: McpOptions): Promise<void> {
  if (process.stdin.isTTY) say('this speaks MCP on stdin and stdout, and is for a host to start. Ctrl-C ends it.');
  const session = new RemoteSession(options);
  const transport = new StdioServerTransport();
  serveStdio(() => newFront(session), {
    transport,
    onerror: ({ message }) => say(terminalText(message.slice(0, 500))),
  });
  const { onclose } = transport;
  await new Promise<void>((resolve) => {
    transport.onclose = () => resolve(onclose?.());
  });
}
