import { StockadeError } from '../../../core/errors.ts';
import { parseInput } from '../../../core/parse.ts';
import { formatBytes, formatDuration, MiB } from '../../../core/units.ts';
import type { Formats } from '../../../kernels/protocol.ts';
import { languageName } from '../../../sandboxes/cells/cells.ts';
import { noteText } from '../front.ts';
import { Images } from '../images.ts';
import { Output } from '../output.ts';
import type { Arguments } from '../tool-list.ts';
import { saverFor } from './guest-files.ts';
import { forAtMost, type Outcome, type ToolContext } from './tool-context.ts';

const MAX_CODE_BYTES = MiB;

/** The one form of a value that a model reads best. */
function shown(formats: Formats, images: Images): string {
  const { png, jpeg, markdown, latex, text, html, json } = formats;
  const picture = png ?? jpeg;
  if (picture !== undefined) return noteText(images.add(Buffer.from(picture, 'base64')).text);
  const isOpaque = text === undefined || /^<[\w.]+ object( at \w+)?>$/.test(text);
  const rich = markdown ?? latex ?? html ?? (json === undefined ? undefined : JSON.stringify(json));
  return (isOpaque ? rich : text) ?? text ?? noteText(`A result as ${Object.keys(formats).join(', ')} is not shown.`);
}

export async function runCode(context: ToolContext, args: Arguments<'run_code'>): Promise<Outcome> {
  const { code } = args;
  if (Buffer.byteLength(code) > MAX_CODE_BYTES) {
    const hint = 'Put data in a file with write_file.';
    throw new StockadeError('too_large', `The code is larger than ${formatBytes(MAX_CODE_BYTES)}`, { hint });
  }
  const language = parseInput(languageName, args.language, 'The language');
  const timeoutMs = Math.ceil(args.timeout_seconds * 1000);
  const output = new Output();
  const images = new Images();
  let isError = false;
  const interruption = await forAtMost(timeoutMs, context.visit, async (timed) => {
    try {
      for await (const event of await context.cells.run(timed, { code, language })) {
        if (timed.signal.aborted) break;
        if (event.type === 'result') output.addLine(shown(event.formats, images));
        else if (event.type === 'error') {
          isError = true;
          output.addLine(event.traceback.trimEnd() || `${event.name}: ${event.value}`);
        } else if (event.type !== 'begun') output.add(event.text);
      }
    } catch (error) {
      if (!timed.signal.aborted) throw error;
    }
    const advice = 'Raise timeout_seconds, or use run_command in the background.';
    return timed.signal.aborted && noteText(`Interrupted at its timeout of ${formatDuration(timeoutMs)}. ${advice}`);
  });
  const text = [await output.text(saverFor(context)), interruption].filter(Boolean).join('\n');
  return {
    text: text || noteText('It ran, with no output.'),
    images: images.content,
    isError: isError || interruption !== false,
  };
}
