import { StockadeError } from '../../../core/errors.ts';
import { parseInput } from '../../../core/parse.ts';
import { SERVICE_PORTS } from '../../../core/service-ports.ts';
import { abort } from '../../../core/splice.ts';
import { formatDuration } from '../../../core/units.ts';
import { linkToDesktop } from '../../desktop/desktop.ts';
import { ENVD_PORT } from '../../envd/envd.ts';
import { linkPath, makeLink } from '../../previews/links.ts';
import { LIFETIME_MS } from '../../previews/passes.ts';
import { sandboxSite } from '../../previews/sandbox-site.ts';
import { noteText } from '../front.ts';
import type { Arguments } from '../tool-list.ts';
import { SCREEN } from './screenshot.ts';
import { type Outcome, type ToolContext, textOutcome } from './tool-context.ts';

const TERMS = `It lets one browser in, if it is opened within ${formatDuration(LIFETIME_MS.link)}.`;

export async function preview(context: ToolContext, { port, path }: Arguments<'preview'>): Promise<Outcome> {
  const { services, visit, caller, request } = context;
  if (port === ENVD_PORT || port === SERVICE_PORTS.interpreter)
    throw new StockadeError('invalid_argument', `Port ${port} is Stockade's own`, { hint: 'Serve on another.' });
  if (port === SERVICE_PORTS.liveView)
    return textOutcome(`${(await linkToDesktop(services, visit, SCREEN, context)).url}\n${noteText(TERMS)}`);
  const site = sandboxSite(services, visit.sandbox, port);
  const { url } = await makeLink(services, request, site, caller, parseInput(linkPath.optional(), path, 'The path'));
  const warning = await services.guests.dial(visit, port).then(
    (connection) => abort(connection) ?? '',
    () => ` But nothing listens on port ${port} yet.`,
  );
  return textOutcome(`${url}\n${noteText(TERMS + warning)}`);
}
