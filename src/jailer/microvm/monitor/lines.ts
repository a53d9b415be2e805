import type { Readable } from 'node:stream';

const MAX_LINE_CHARACTERS = 16_384;

/** The writer is not trusted, so the rest of a long line is dropped. */
export function onLines(stream: Readable, hear: (line: string) => void): void {
  let rest = '';
  stream.on('error', () => {}).setEncoding('utf8');
  stream.on('data', (text: string) => {
    const lines = (rest + text).split('\n').map((line) => line.slice(0, MAX_LINE_CHARACTERS));
    rest = lines.pop() as string;
    for (const line of lines) hear(line);
  });
}
