import type { IncomingMessage } from 'node:http';
import type { Command } from 'commander';
import type { ShelfJson } from '../api/admin/shelf-replies.ts';
import { ADMIN, connectionLost } from '../client/api-client.ts';
import { send } from '../core/frame-stream.ts';
import { terminalText } from '../core/terminal-text.ts';
import { formatBytes } from '../core/units.ts';
import { connect, type ServerOptions } from './find-server.ts';
import { printList, shortTime } from './output.ts';

export interface ShelfOptions extends ServerOptions {
  project?: string;
  json?: boolean;
}

export const withProject = (command: Command): Command =>
  command.option('--project <name>', "for an operator: the session's project");

export async function printShelves(kind: 'history' | 'objects', counted: string, options: ShelfOptions): Promise<void> {
  const query = { project: options.project };
  const rows = await (await connect(options)).call<ShelfJson[]>('GET', `${ADMIN}/${kind}`, { query });
  printList(rows, options.json, `No session has ${kind}.`, {
    SESSION: (row) => row.id,
    PROJECT: (row) => row.project,
    [counted]: (row) => String(row.count),
    SIZE: (row) => formatBytes(row.bytes),
    'LAST USED': (row) => shortTime(row.usedAt),
  });
}

/** As `terminalText`, but lines and tabs stay. */
export const terminalLines = (text: string): string => text.replace(/[^\n\t]+/g, terminalText);

/** Tells a reply that was cut from a failure to write it down. */
export function cutOr(content: IncomingMessage, error: unknown): never {
  throw error === content.errored && !(error instanceof Error && 'errno' in error) ? connectionLost() : error;
}

/** Byte for byte, unless stdout is a terminal. */
export async function printContent(content: IncomingMessage): Promise<void> {
  const { stdout } = process;
  if (stdout.isTTY) content.setEncoding('utf8');
  try {
    for await (const piece of content) await send(stdout, stdout.isTTY ? terminalLines(piece) : piece);
  } catch (error) {
    cutOr(content, error);
  }
}
