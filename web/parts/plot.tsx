import { useEffect, useRef, useState } from 'preact/hooks';
import type uPlot from 'uplot';
import { useTask } from '../state/load.ts';
import { clock } from '../text/format.ts';

/** A canvas cannot follow the theme, so these suit both. */
const CURVE = { stroke: '#2a9672', fill: '#2a967226', width: 1.5, points: { show: false } };

interface PlotProps {
  label: string;
  /** A time in milliseconds, and a value. */
  points: [number, number][];
  limit: number;
  limitText: string;
  format(value: number): string;
}

/** The scale follows the use, which is mostly far below the limit. */
export function Plot({ label, points, limit, limitText, format }: PlotProps) {
  const box = useRef<HTMLDivElement>(null);
  const [plot, setPlot] = useState<uPlot>();
  const [pointed, setPointed] = useState<number>();
  useTask(async (signal) => {
    const { default: UPlot } = await import('uplot');
    const node = box.current;
    if (!node || signal.aborted) return;
    const options: uPlot.Options = {
      width: node.clientWidth,
      height: node.clientHeight,
      padding: [4, 0, 1, 0],
      legend: { show: false },
      cursor: { y: false, drag: { x: false }, points: { show: false } },
      axes: [{ show: false }, { show: false }],
      scales: { x: { time: false }, y: { range: (_, __, most) => [0, Math.max(most * 1.25, limit / 50)] } },
      series: [{}, CURVE],
      hooks: { setCursor: [({ cursor }) => setPointed(cursor.idx ?? undefined)] },
    };
    const made = new UPlot(options, [[], []], node);
    const observer = new ResizeObserver(() => made.setSize({ width: node.clientWidth, height: node.clientHeight }));
    observer.observe(node);
    signal.addEventListener('abort', () => {
      observer.disconnect();
      made.destroy();
    });
    setPlot(made);
  }, limit);
  useEffect(() => plot?.setData([points.map(([at]) => at), points.map(([, value]) => value)]), [plot, points]);

  const [at, value] = points[pointed ?? points.length - 1] ?? [];
  const peak = format(Math.max(0, ...points.map(([, each]) => each)));
  const since = points[0] && `Peak ${peak} since ${clock(points[0][0])}`;
  return (
    <figure class="card plot">
      <figcaption>
        <span class="row spread muted small">
          <span>{label}</span>
          <span class="peak">{pointed !== undefined && at ? `At ${clock(at)}` : since}</span>
        </span>
        <span>
          <strong>{value === undefined ? '–' : format(value)}</strong> <span class="muted">of {limitText}</span>
        </span>
      </figcaption>
      <div ref={box} class="curve" />
    </figure>
  );
}

export function Sparkline({ values, most }: { values: number[]; most: number }) {
  const points = values.map((value, at) => `${(at / (values.length - 1 || 1)) * 56},${17 - (value / most) * 16}`);
  return (
    <svg class="sparkline" viewBox="0 0 56 18" aria-hidden="true">
      <polyline points={points.join(' ')} />
    </svg>
  );
}

export function Meter({ value, most }: { value: number; most: number }) {
  return (
    <span class={value > 0.9 * most ? 'meter full' : 'meter'} aria-hidden="true">
      <span style={{ width: `${Math.min(100, (value / most) * 100 || 0)}%` }} />
    </span>
  );
}
