import { Sandbox } from 'e2b';
import { TestServer, until } from '#test-server';
import { RARE, seedAudit } from '../audit-seed.ts';
import type { Row } from '../report.ts';
import { interleave, median, timed } from '../sampling.ts';
import type { Section } from '../section.ts';

const TARGET_MS = 200;

/** All but the last `running` are paused with their files only, since a thousand would not fit in memory. */
async function createMany(server: TestServer, count: number, running: number, signal: AbortSignal): Promise<string[]> {
  const ids: string[] = [];
  while (ids.length < count) {
    signal.throwIfAborted();
    const metadata = { user: String(ids.length) };
    const { sandboxId } = await Sandbox.create({ ...server.sdk, metadata, timeoutMs: 3_600_000 });
    if (ids.push(sandboxId) > count - running) continue;
    await server.api('POST', `/stockade/v1/sandboxes/${sandboxId}/pause`, { body: { filesOnly: true } });
  }
  return ids;
}

export const dashboard: Section = {
  name: 'dashboard',
  summary: "the dashboard's calls, with 1,000 sandboxes and a million events",
  needs: [],
  async measure({ scale, signal }, defer) {
    const [count, events] = [scale(1000, 4), scale(1_000_000, 5000)];
    const server = await TestServer.start({ config: `pools: [{ size: ${scale(2, 0)} }]` });
    defer(() => server.destroy());
    const ids = await createMany(server, count, scale(50, 2), signal);
    await server.signal('SIGTERM');
    await seedAudit(server.stateDir, ids, events, signal);
    await server.start();

    const get = async <T>(path: string): Promise<T> => {
      const { status, body } = await server.api<T>('GET', `/stockade/v1${path}`);
      if (status !== 200) throw new Error(`${path} gave ${status}`);
      return body;
    };
    const findRare = async (query: string): Promise<void> => {
      if ((await get<unknown[]>(`/audit?order=desc&${query}`)).length !== 1) throw new Error(`${query} was not found`);
    };
    const row = (what: string, samples: number[], maxValue?: number): Row => ({
      what: `${what}, of ${count.toLocaleString('en-US')} sandboxes and ${events.toLocaleString('en-US')} events`,
      unit: 'ms',
      value: median(samples),
      target: maxValue === undefined ? undefined : { maxValue },
      samples: samples.length,
    });

    const startedAt = performance.now();
    const firstStep = await timed(() => get(`/audit/search?text=${RARE.text}`));
    const isWhole = async () => (await get<{ next?: number }>(`/audit/search?text=${RARE.text}`)).next === undefined;
    await until(isWhole, 'the log to be indexed', 300_000);
    const indexing = performance.now() - startedAt;

    const calls: Record<string, () => Promise<unknown>> = {
      'The list of sandboxes': () => get('/sandbox-overview'),
      'The list, filtered by metadata': () => get('/sandbox-overview?text=user%3D1'),
      "A sandbox's page": () => Promise.all(['', '/timeline'].map((part) => get(`/sandboxes/${ids.at(-1)}${part}`))),
      'The denials of the busiest sandbox': () => get(`/sandboxes/${ids[0]}/timeline?kind=denials`),
      Spend: () => Promise.all(['/usage?by=day', '/usage?by=model', '/budgets'].map(get)),
      'Templates, snapshots and volumes': () => Promise.all(['/templates', '/snapshots', '/volumes'].map(get)),
      'The newest audit entries': () => get('/audit/search'),
      'An audit search for a common text': () => get('/audit/search?text=pytest'),
      'An audit search for a text of the oldest entry': () => findRare(`text=${RARE.text}`),
      'An audit search for the type of the oldest entry': () => findRare(`type=${RARE.type}`),
    };
    const samplers = Object.entries(calls).map(([what, call]) => [what, () => timed(call)]);
    const taken = await interleave({ rounds: scale(15, 2), warmUps: 1, signal }, Object.fromEntries(samplers));
    return [
      ...Object.entries(taken).map(([what, samples]) => row(what, samples, TARGET_MS)),
      row('The first step of the first search after a start', [firstStep], TARGET_MS),
      row('From then until one step searches all', [indexing]),
    ];
  },
};
