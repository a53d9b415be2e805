import { type Load, latencyRow, place, placeClient, request } from '../network/client.ts';
import { LOOPBACK } from '../network/servers.ts';
import { interleave } from '../sampling.ts';
import type { Section } from '../section.ts';
import type { Box } from '../side.ts';
import { Stockade } from '../stockade.ts';

export const PORT = 3000;
export const APP = `require('http')
  .createServer((request, response) => response.end(request.url))
  .listen(${PORT}, '${LOOPBACK}', () => console.log(process.pid));`;

/** Gives its process id, once it listens. */
export async function startApp(box: Box): Promise<number> {
  await place(box, 'app.js', APP);
  const { stdout } = await box.run('head -n 1 <(exec node app.js 2>/dev/null </dev/null)');
  if (!(Number(stdout) > 0)) throw new Error('The web server did not start');
  return Number(stdout);
}

export const preview: Section = {
  name: 'preview',
  summary: 'a small request to a web server in a sandbox',
  needs: [],
  async measure({ floor, scale, signal }, defer) {
    const outside = await (await floor()).create();
    await placeClient(outside);
    const pid = await startApp(outside);
    defer(() => process.kill(pid));
    const stockade = await Stockade.start(0, signal, defer);
    const box = await stockade.create();
    await startApp(box);
    const headers = {
      Host: box.sandbox.getHost(PORT),
      'E2B-Traffic-Access-Token': box.sandbox.trafficAccessToken ?? '',
    };
    const load: Load = { mode: 'kept-alive', count: scale(1000, 50) };
    const { ours, theirs } = await interleave(
      { rounds: scale(5, 1), warmUps: scale(3, 0), signal },
      {
        theirs: () => request(outside, { host: LOOPBACK, port: PORT, headers }, load),
        ours: () => request(outside, { host: LOOPBACK, port: stockade.port, headers }, load),
      },
    );
    return [latencyRow('A small request, kept alive, through a preview', ours, theirs)];
  },
};
