import type { FirstBuildJson } from '../api/admin/image-routes.ts';
import { ADMIN, type ApiClient } from '../client/api-client.ts';
import { type Progress, showProgress } from '../setup/progress.ts';

/** Only the server knows what a name means. This spares all other names the question. */
export const mayNeedBuilding = (template: string | undefined): template is string =>
  /code-interpreter|browser|desktop/i.test(template ?? '');

/** Has the server build a built-in template on its first use, and shows how that goes. */
export async function untilBuilt(client: ApiClient, template: string | undefined): Promise<void> {
  if (!mayNeedBuilding(template)) return;
  let shown: { template: string; bar: Progress } | undefined;
  try {
    for (;;) {
      const { built, progress } = await client.call<FirstBuildJson>('POST', `${ADMIN}/images/builds`, {
        json: { template },
      });
      if (built || (progress && progress.template !== shown?.template)) shown?.bar.update(1, 'Done');
      if (built) return;
      if (!progress) continue;
      if (progress.template !== shown?.template) {
        shown?.bar.end();
        const title = `building the ${progress.template} image for its first use, which takes a minute or two`;
        shown = { template: progress.template, bar: showProgress(title) };
      }
      shown.bar.update(progress.percent / 100, progress.detail);
    }
  } finally {
    shown?.bar.end();
  }
}
