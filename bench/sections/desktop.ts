import { Sandbox } from '@e2b/desktop';
import { interleave, median, type Sampler, timed } from '../sampling.ts';
import type { Section } from '../section.ts';
import { Stockade } from '../stockade.ts';

const TEMPLATE = 'desktop';

function firstScreenshot(stockade: Stockade): Sampler {
  return async () => {
    await stockade.settle();
    let desktop: Sandbox | undefined;
    const elapsedMs = await timed(async () => {
      desktop = await Sandbox.create(stockade.sdk);
      await desktop.screenshot();
    });
    await desktop?.kill();
    await stockade.settle();
    return elapsedMs;
  };
}

export const desktop: Section = {
  name: 'desktop',
  summary: 'create a desktop and take its first screenshot, with a pool and without',
  needs: [],
  templates: [TEMPLATE],
  async measure({ scale, signal }, defer) {
    const pooled = await Stockade.start(0, signal, defer, { pools: [{ template: TEMPLATE, size: 1 }] });
    const unpooled = await Stockade.start(0, signal, defer);
    const samples = await interleave(
      { rounds: scale(15, 1), warmUps: scale(2, 0), signal },
      { 'warm pool': firstScreenshot(pooled), 'no pool': firstScreenshot(unpooled) },
    );
    return Object.entries(samples).map(([how, taken]) => ({
      what: `Create a desktop and take its first screenshot, ${how}`,
      unit: 'ms',
      value: median(taken),
      samples: taken.length,
    }));
  },
};
