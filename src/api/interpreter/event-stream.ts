import type { ServerResponse } from 'node:http';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { send } from '../../core/frame-stream.ts';
import type { CellEvent } from '../../sandboxes/cells/kernel-lines.ts';

const KEEPALIVE_MS = 5000;
/** A cell that ends this soon is answered in one piece, which is much of what a short one costs its client. */
const GATHER_MS = 5;
const MAX_GATHERED_LENGTH = 16_384;
const PIECE_LENGTH = 65_536;
const HEADERS = {
  'Content-Type': 'application/x-ndjson',
  'X-Content-Type-Options': 'nosniff',
  'X-Accel-Buffering': 'no',
};

const escaped = (character: string): string => `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`;

function jsonOf(event: CellEvent): string {
  switch (event.type) {
    case 'begun':
      return JSON.stringify({ type: 'number_of_executions', execution_count: event.count });
    case 'error':
      return JSON.stringify(event);
    case 'result': {
      // Python's SDK would take a carriage return for the end of the line.
      const fields = event.json.slice(1).replaceAll('\r', '').trimStart();
      return `{"type":"result","is_main_result":${event.main}${fields === '}' ? '' : ','}${fields}`;
    }
    default:
      return JSON.stringify({ ...event, timestamp: Date.now() * 1e6 });
  }
}

/**
 * An event's line as E2B's SDKs read it, in pieces. It is all ASCII, since JavaScript's decodes each chunk alone. To
 * escape a whole result at once could take seconds, and fifty times its size.
 */
export function* piecesOf(event: CellEvent): Generator<string> {
  const line = `${jsonOf(event)}\n`;
  for (let at = 0; at < line.length; at += PIECE_LENGTH)
    yield line.slice(at, at + PIECE_LENGTH).replace(/[\u007f-\uffff]/g, escaped);
}

export async function streamEvents(response: ServerResponse, events: AsyncIterable<CellEvent>): Promise<void> {
  let gathered: string | undefined = '';
  const stopGathering = (): void => {
    if (gathered === undefined) return;
    response.writeHead(200, HEADERS).write(gathered);
    gathered = undefined;
  };
  const gathering = setTimeout(stopGathering, GATHER_MS);
  let isMidLine = false;
  const pulse = setInterval(() => {
    if (!isMidLine && !response.writableNeedDrain) response.write('{"type":"keepalive"}\n');
  }, KEEPALIVE_MS);
  try {
    for await (const event of events) {
      for (const piece of piecesOf(event)) {
        isMidLine = !piece.endsWith('\n');
        if (gathered !== undefined && gathered.length + piece.length <= MAX_GATHERED_LENGTH) gathered += piece;
        else {
          stopGathering();
          pulse.refresh();
          await send(response, piece);
          // A write that the socket takes at once drains without a turn of the event loop.
          if (isMidLine) await nextTurn();
        }
      }
    }
    const last = `${gathered ?? ''}{"type":"end_of_execution"}\n`;
    if (gathered !== undefined) response.writeHead(200, { ...HEADERS, 'Content-Length': last.length });
    response.end(last);
  } finally {
    clearTimeout(gathering);
    clearInterval(pulse);
  }
}
