import { FitAddon } from '@xterm/addon-fit';
import { Terminal } from '@xterm/xterm';
import { allowScriptedStyles } from './scripted-styles.ts';

const THEME = { background: '#111413', foreground: '#e3e7e4', cursor: '#6fd3ac', selectionBackground: '#2f4a40' };

allowScriptedStyles();

/** A terminal that fills `box` until `signal`. What a guest writes to it can open no link and touch no clipboard. */
export function openTerminal(box: HTMLElement, signal: AbortSignal, { isReadOnly = false } = {}): Terminal {
  const terminal = new Terminal({
    fontFamily: getComputedStyle(box).fontFamily,
    fontSize: 13,
    lineHeight: 1.2,
    minimumContrastRatio: 4.5,
    scrollback: 5000,
    theme: THEME,
    disableStdin: isReadOnly,
    linkHandler: { activate() {} },
  });
  const fit = new FitAddon();
  terminal.loadAddon(fit);
  terminal.open(box);
  // Tab and Escape are the shell's. No terminal has a code for this key.
  terminal.attachCustomKeyEventHandler(({ ctrlKey, key }) => {
    if (isReadOnly) return false;
    if (!ctrlKey || key !== '.') return true;
    document.querySelector<HTMLElement>('.tabs > [aria-current]')?.focus();
    return false;
  });
  fit.fit();
  const observer = new ResizeObserver(() => box.clientWidth > 0 && fit.fit());
  observer.observe(box);
  signal.addEventListener('abort', () => {
    observer.disconnect();
    terminal.dispose();
  });
  return terminal;
}

/** Resolves once it is drawn, so that a flood waits in the sandbox and not in the page. */
export const draw = (terminal: Terminal, bytes: Uint8Array): Promise<void> =>
  new Promise((drawn) => terminal.write(bytes, drawn));
