import { useRef } from 'preact/hooks';
import { StockadeError } from '../../../src/core/errors.ts';
import { admin, openAdmin, path } from '../../api/call.ts';
import { type Link, LinkOutcome, openLink } from '../../parts/link-out.tsx';
import { Section } from '../../parts/page.tsx';
import { Problem } from '../../parts/status.tsx';
import { useAction } from '../../state/action.ts';
import { clock } from '../../text/format.ts';

/** Only its pixels reach the page: the guest's file gets no address on this origin. */
async function paint(canvas: HTMLCanvasElement, response: Response): Promise<void> {
  const picture = await createImageBitmap(await response.blob()).catch(() => {
    throw new StockadeError('unavailable', "The desktop's screenshot is damaged");
  });
  Object.assign(canvas, { width: picture.width, height: picture.height });
  canvas.getContext('2d')?.drawImage(picture, 0, 0);
  picture.close();
}

export function Desktop({ sandbox }: { sandbox: string }) {
  const route = path`/sandboxes/${sandbox}/desktop`;
  const canvas = useRef<HTMLCanvasElement>(null);
  const opening = useAction<Link>();
  const looking = useAction<string>();
  const open = () => openLink(admin('POST', `${route}/links`, { json: {} }));
  const look = async (): Promise<string> => {
    await paint(canvas.current as HTMLCanvasElement, await openAdmin('GET', `${route}/screenshot`));
    return `The desktop at ${clock(Date.now())}`;
  };
  return (
    <div class="card padded">
      <Section title="Desktop" lead="For the template “desktop”. It is started if need be, and you can take over.">
        <div class="row">
          <button type="button" aria-busy={opening.isBusy} onClick={() => opening.run(open)}>
            Open the desktop
          </button>
          <button type="button" aria-busy={looking.isBusy} onClick={() => looking.run(look)}>
            Take a screenshot
          </button>
        </div>
        <LinkOutcome of={opening} />
        <Problem error={looking.error} />
        <figure class="screenshot" hidden={!looking.result}>
          <canvas ref={canvas} />
          <figcaption class="muted small">{looking.result}</figcaption>
        </figure>
      </Section>
    </div>
  );
}
