import { useRef, useState } from 'preact/hooks';
import { KiB } from '../../src/core/units.ts';
import { openAdmin } from '../api/call.ts';
import { type Bytes, framesOf } from '../api/streams.ts';
import { LIVE_MS, useLoad } from '../state/load.ts';
import { withoutColours } from '../text/visible.ts';
import { Await, Empty, Problem } from './status.tsx';
import { Block } from './text.tsx';

const SHOWN_BYTES = 256 * KiB;

type Piece = Bytes | { notice: string };

/** Gives what a session's or a deployment's log has gained since it was last called. */
function reader(route: string): (signal: AbortSignal) => Promise<Piece[]> {
  let from = -SHOWN_BYTES;
  return async (signal) => {
    const pieces: Piece[] = [];
    let reached = from;
    for await (const { bytes, value } of framesOf(await openAdmin('GET', route, { query: { from }, signal }))) {
      if (bytes) pieces.push(bytes);
      else if (typeof value.position === 'number') reached = value.position;
      else if (typeof value.message === 'string') pieces.push({ notice: value.message });
    }
    from = reached;
    return pieces;
  };
}

export function Output({ route }: { route: string }) {
  const [read] = useState(() => reader(route));
  const kept = useRef({ text: '', decoder: new TextDecoder() }).current;
  const more = async (signal: AbortSignal): Promise<string> => {
    for (const piece of await read(signal)) {
      if ('notice' in piece) kept.text += `${/[^\n]$/.test(kept.text.slice(-1)) ? '\n' : ''}── ${piece.notice}\n`;
      else kept.text += kept.decoder.decode(piece, { stream: true });
    }
    kept.text = kept.text.slice(-SHOWN_BYTES);
    return withoutColours(kept.text);
  };
  return (
    <Await of={useLoad(more, route, LIVE_MS)}>
      {(text) => (text ? <Block label="Output" text={text} follow /> : <Empty title="No output yet" />)}
    </Await>
  );
}

/** For a program that has a terminal, and so may draw on it. Nothing that is typed here reaches it. */
export function TerminalOutput({ route }: { route: string }) {
  const box = useRef<HTMLDivElement>(null);
  const [read] = useState(() => reader(route));
  const { data: show, error } = useLoad(async (signal) => {
    const { openTerminal, draw } = await import('./xterm.ts');
    signal.throwIfAborted();
    const terminal = openTerminal(box.current as HTMLElement, signal, { isReadOnly: true });
    return (bytes: Bytes) => draw(terminal, bytes);
  }, route);
  const more = async (signal: AbortSignal): Promise<void> => {
    for (const piece of show ? await read(signal) : []) if (!('notice' in piece)) await show?.(piece);
  };
  const followed = useLoad(more, show !== undefined, LIVE_MS);
  return (
    <>
      <Problem error={error ?? followed.error} />
      <div class="terminal-box">
        <div ref={box} />
      </div>
    </>
  );
}
