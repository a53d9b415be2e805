import { readFileSync } from 'node:fs';
import type { Row } from '../report.ts';
import { compareMedians } from '../sampling.ts';
import { type Box, expectSame, runChecked } from '../side.ts';

export interface Target {
  host: string;
  port: number;
  /** For TLS: the file of the only CAs to trust. It may name a variable. */
  trust?: string;
  /** How each path starts. */
  under?: string;
  headers?: Record<string, string>;
}

export type Load = { count: number } & (
  | { mode: 'kept-alive' | 'reconnecting' }
  | { mode: 'together'; connections: number }
);

/** Through the shell, since the floor has no API for files. */
export async function place(box: Box, name: string, text: string): Promise<void> {
  await runChecked(box, { text: `base64 -d >${name} <<<${Buffer.from(text).toString('base64')}`, prints: '' });
}

export function placeClient(box: Box): Promise<void> {
  return place(box, 'client.py', readFileSync(`${import.meta.dirname}/client.py`, 'utf8'));
}

/** Gives milliseconds by the client's own clock, so starting it is not counted. */
export async function request(box: Box, target: Target, load: Load): Promise<number[]> {
  const { stdout, stderr } = await box.run(`python3 client.py '${JSON.stringify({ ...target, ...load })}'`);
  expectSame('the stderr of the client', stderr, '');
  return JSON.parse(stdout) as number[];
}

export function latencyRow(what: string, oursMs: number[], directMs: number[]): Row {
  const inMicroseconds = (samples: number[]): number[] => samples.map((ms) => ms * 1000);
  return { ...compareMedians(what, inMicroseconds(oursMs), 'direct', inMicroseconds(directMs)), unit: 'µs' };
}
