// Past 20,000 entries that differ, a sandbox's requests are only counted in the audit log, which costs less.
// So each row has a new sandbox, and sends fewer than that.
import { type Load, latencyRow, place, request, type Target } from '../network/client.ts';
import { createClient, GATE_CA, startGated, UPSTREAM_CA } from '../network/gated.ts';
import { HOSTS, PORTS, startMitmproxy, startUpstream } from '../network/servers.ts';
import type { Row } from '../report.ts';
import { compareMedians, interleave, type Sampler } from '../sampling.ts';
import type { Section } from '../section.ts';
import type { Box } from '../side.ts';

export const latency: Section = {
  name: 'latency',
  summary: 'a small request through the gate',
  needs: ['nginx'],
  async measure(bench, defer) {
    const { scale, signal } = bench;
    const upstream = await startUpstream(bench.scratch, defer);
    const direct = await createClient(await bench.floor(), upstream);
    const stockade = await startGated(bench, upstream, defer);
    const compare = async (what: string, target: Omit<Target, 'host'>, load: Load): Promise<Row> => {
      const box = await createClient(stockade, upstream);
      const { ours, theirs } = await interleave(
        { rounds: scale(10, 1), warmUps: scale(3, 0), signal },
        {
          theirs: () => request(direct, { ...target, host: 'localhost' }, load),
          ours: () => request(box, { ...target, host: HOSTS.whole }, load),
        },
      );
      await box.destroy();
      return latencyRow(`A small request, ${what}`, ours, theirs);
    };
    const tls = { port: PORTS.https, trust: UPSTREAM_CA };
    const keptAlive: Load = { mode: 'kept-alive', count: scale(1000, 50) };
    return [
      { ...(await compare('kept alive, tunnelled TLS', tls, keptAlive)), target: { maxAdded: 500 } },
      await compare('kept alive, plain HTTP', { port: PORTS.http }, keptAlive),
      await compare('with its lookup and a new TLS tunnel', tls, { mode: 'reconnecting', count: scale(100, 10) }),
    ];
  },
};

export const inspect: Section = {
  name: 'inspect',
  summary: 'requests a second, of HTTPS with a secret added',
  needs: ['nginx', 'mitmproxy'],
  async measure(bench, defer) {
    const { scale, signal } = bench;
    const upstream = await startUpstream(bench.scratch, defer);
    const outside = await createClient(await bench.floor(), upstream);
    await place(outside, 'mitmproxy.pem', await startMitmproxy(upstream, defer));
    const stockade = await startGated(bench, upstream, defer);
    const count = scale(1500, 50);
    const rows: Row[] = [];
    for (const connections of [1, 16]) {
      const sampler =
        (box: Box, target: Target): Sampler =>
        async () => {
          const times = await request(box, { ...target, under: '/secret' }, { mode: 'together', connections, count });
          return times.map((elapsedMs) => (count * 1000) / elapsedMs);
        };
      const box = await createClient(stockade, upstream);
      const { ours, theirs } = await interleave(
        { rounds: scale(5, 1), warmUps: scale(2, 0), signal },
        {
          theirs: sampler(outside, { host: 'localhost', port: PORTS.mitmproxy, trust: 'mitmproxy.pem' }),
          ours: sampler(box, { host: HOSTS.inspected, port: PORTS.https, trust: GATE_CA }),
        },
      );
      await box.destroy();
      const what = `Inspected HTTPS with a secret, ${connections} at once`;
      rows.push({ ...compareMedians(what, ours, 'mitmproxy', theirs), unit: 'req/s', target: { minRatio: 3 } });
    }
    return rows;
  },
};
