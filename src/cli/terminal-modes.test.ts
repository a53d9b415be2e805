import fc from 'fast-check';
import { expect, test } from 'vitest';
import { chunked, cuts } from '../../test/support/chunks.ts';
import { TerminalModes } from './terminal-modes.ts';

test("the guest's modes are given back, however its output was cut", () => {
  const output = Buffer.from('a\x1b[?1049;1h\x1b[?25l\x1b[?1000h\x1b[?2004hb\x1b[?1000l\x1b[?2l\x1b[?');
  fc.assert(
    fc.property(cuts, (sizes) => {
      const modes = new TerminalModes();
      for (const chunk of chunked(output, sizes)) modes.note(chunk);
      expect(modes.reset()).toContain('\x1b[?1049l');
      expect(modes.restore()).toBe('\x1b[?1049h\x1b[?1h\x1b[?25l\x1b[?2004h');
    }),
  );
});
