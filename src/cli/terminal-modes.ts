// biome-ignore-all lint/suspicious/noControlCharactersInRegex: these are a terminal's escape sequences

/** The DEC modes that programs change for their own use, and whether each is normally set. */
const USUAL = new Map([
  ...[7, 25].map((mode) => [mode, true] as const), // Wrapping; the cursor.
  ...[1, 5, 1004, 2004].map((mode) => [mode, false] as const), // Arrow keys; reverse video; focus and paste reports.
  ...[9, 1000, 1001, 1002, 1003, 1005, 1006, 1015, 1016].map((mode) => [mode, false] as const), // The mouse.
]);
const OTHER_SCREENS = [47, 1047, 1049];

const setMode = ([mode, on]: readonly [number, boolean]): string => `\x1b[?${mode}${on ? 'h' : 'l'}`;

/** Ends a half-sent sequence, undoes colours, concealment and other character sets, and has long lines wrap. */
export const PLAIN_TEXT = '\x18\x1b[0m\x1b(B\x0f\x1b[?7h';

const RESET = [
  // Out of Tektronix, VT52 and printer modes, in which nothing else would be understood.
  '\x18\x1b\x03\x1b<\x1b[4i',
  // Margins and origin. Resetting them moves the cursor, so it is saved. Then the two extended keyboard protocols.
  '\x1b7\x1b[?69l\x1b[r\x1b[=0;1u\x1b[>4;0m\x1b8',
  PLAIN_TEXT,
  // Keyboard lock, insertion, newline mode, local echo, a frozen display and the keypad.
  '\x1b[2l\x1b[4l\x1b[20l\x1b[12h\x1b[?2026l\x1b>',
  ...[...USUAL].map(setMode),
].join('');

/** Follows the modes that a guest sets, to give them back after a prompt. Resetting does not rely on having seen them. */
export class TerminalModes {
  readonly #modes = new Map<number, boolean>();
  #unfinished = '';

  note(bytes: Buffer): void {
    if (this.#unfinished === '' && !bytes.includes(0x1b)) return;
    const text = this.#unfinished + bytes.toString('latin1');
    for (const [, modes = '', verb] of text.matchAll(/\x1b\[\?([\d;]{1,100})([hl])/g)) {
      for (const mode of modes.split(';').map(Number))
        if (USUAL.has(mode) || OTHER_SCREENS.includes(mode)) this.#modes.set(mode, verb === 'h');
    }
    this.#unfinished = /\x1b(\[(\?[\d;]*)?)?$/.exec(text.slice(-103))?.[0] ?? '';
  }

  /** The other screen is that of editors and pagers. */
  get onOtherScreen(): boolean {
    return OTHER_SCREENS.some((mode) => this.#modes.get(mode));
  }

  /** Leaves the cursor on a fresh row, with nothing of the guest's below it. */
  reset(): string {
    const screens = OTHER_SCREENS.filter((mode) => this.#modes.get(mode)).map((mode) => setMode([mode, false]));
    return `\x18${screens.join('')}${RESET}\r\n\x1b[J`;
  }

  restore(): string {
    const changed = [...this.#modes].filter(([mode, on]) => on !== (USUAL.get(mode) ?? false));
    return changed.map(setMode).join('');
  }
}
