import { setTimeout as sleep } from 'node:timers/promises';
import { StockadeError } from '../../../core/errors.ts';
import { formatDuration } from '../../../core/units.ts';
import { type Screen, startDesktop, takeScreenshot } from '../../desktop/desktop.ts';
import { Images, MAX_IMAGE_BYTES } from '../images.ts';
import type { Arguments } from '../tool-list.ts';
import { NO_BROWSER, PAGE_SCRIPT } from './page-script.ts';
import { runScript } from './process.ts';
import { type Outcome, type ToolContext, textOutcome } from './tool-context.ts';

export const SCREEN: Screen = { width: 1024, height: 768, dpi: 96 };
const TIMEOUT_MS = 45_000;
/** A new desktop's windows exist a moment before anything is drawn in them. */
const FIRST_PAINT_MS = 700;
const MAX_WORDS_LENGTH = 1000;

function pictureOutcome(picture: Buffer, of: string): Outcome {
  const images = new Images();
  const { text, isShown } = images.add(picture);
  return { text: isShown ? `${text}: ${of}` : text, images: images.content, isError: !isShown };
}

/** Says whether it had to start the desktop. */
async function desktopPicture({ services, visit }: ToolContext): Promise<{ picture: Buffer; isNew: boolean }> {
  try {
    return { picture: await takeScreenshot(services, visit), isNew: false };
  } catch (error) {
    const { code } = StockadeError.from(error);
    if (code === 'unsupported') {
      throw new StockadeError('unsupported', 'This sandbox has neither a browser nor a desktop', {
        hint: 'The user can give this MCP server the template "browser" or "desktop". To see an image file, use read_file.',
      });
    }
    if (code !== 'conflict') throw error;
  }
  await startDesktop(services, visit, SCREEN);
  await sleep(FIRST_PAINT_MS);
  return { picture: await takeScreenshot(services, visit), isNew: true };
}

async function ofDesktop(context: ToolContext, url: string | undefined): Promise<Outcome> {
  const { picture, isNew } = await desktopPicture(context);
  if (!url)
    return pictureOutcome(picture, `the desktop${isNew ? ', which has just started and may still be drawing' : ''}.`);
  const how = 'Run "chromium URL" with run_command in the background, then take a screenshot with no url.';
  return textOutcome(`This sandbox shows pages on its desktop. ${how}`, true);
}

/** Models often leave the scheme out. */
const withScheme = (url: string): string =>
  /^([a-z]+:\/\/|about:|data:|$)/i.test(url) ? url : `${url.startsWith('/') ? 'file' : 'http'}://${url}`;

export function screenshot(context: ToolContext, { url, full_page }: Arguments<'screenshot'>): Promise<Outcome> {
  // In turn, since all use one page.
  return context.workspace.inTurn(async () => {
    const words = [PAGE_SCRIPT, 'screenshot', withScheme(url?.trim() ?? ''), full_page ? 'whole' : ''];
    const pieces: Buffer[] = [];
    let room = MAX_IMAGE_BYTES;
    let said = '';
    const end = await runScript(context, { words, timeoutMs: TIMEOUT_MS }, (bytes, kind) => {
      if (kind === 'stderr') said = (said + bytes).slice(-MAX_WORDS_LENGTH);
      else if (room >= 0) {
        pieces.push(Buffer.from(bytes));
        room -= bytes.length;
      }
    });
    if (end.code === NO_BROWSER) return ofDesktop(context, url);
    if (end.code === 0) return pictureOutcome(Buffer.concat(pieces), said);
    const why = end.limit ?? (end.timedOut ? `it took more than ${formatDuration(TIMEOUT_MS)}` : said);
    return textOutcome(`The screenshot failed: ${why}`, true);
  });
}
