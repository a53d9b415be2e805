import { useRef, useState } from 'preact/hooks';
import { GuestShell } from '../../api/guest-shell.ts';
import { Problem } from '../../parts/status.tsx';
import { useLoad } from '../../state/load.ts';

function OneShell({ sandbox, onAgain }: { sandbox: string; onAgain(): void }) {
  const box = useRef<HTMLDivElement>(null);
  const run = async (signal: AbortSignal): Promise<true> => {
    const { openTerminal, draw } = await import('../../parts/xterm.ts');
    signal.throwIfAborted();
    const terminal = openTerminal(box.current as HTMLElement, signal);
    const shell = new GuestShell(sandbox, signal);
    terminal.onData((text) => shell.type(text));
    terminal.onResize((size) => shell.resize(size));
    terminal.focus();
    for await (const bytes of shell.run({ cols: terminal.cols, rows: terminal.rows })) await draw(terminal, bytes);
    return true;
  };
  const { data: hasExited, error } = useLoad(run, sandbox);
  return (
    <>
      <Problem error={error} />
      <div class="terminal-box">
        <div ref={box} />
      </div>
      {hasExited || error ? (
        <div class="row">
          <span role="status">The shell has ended.</span>
          <button type="button" onClick={onAgain}>
            New shell
          </button>
        </div>
      ) : (
        <p class="muted small">
          <kbd>Ctrl</kbd> <kbd>.</kbd> takes the keyboard out of the terminal. The shell ends when you leave this page.
        </p>
      )}
    </>
  );
}

export function Shell({ sandbox, hidden }: { sandbox: string; hidden: boolean }) {
  const [round, setRound] = useState(0);
  return (
    <div class="stack tight" hidden={hidden}>
      <OneShell key={round} sandbox={sandbox} onAgain={() => setRound(round + 1)} />
    </div>
  );
}
