import { Sandbox, type SandboxOpts } from 'e2b';
import type { Command } from './image.ts';

const LIFETIME_MS = 20 * 60_000;
const COMMAND_TIMEOUT_MS = 5 * 60_000;

export interface Output {
  stdout: string;
  stderr: string;
}

/** A sandbox, or what a baseline has in its place. */
export interface Box {
  id: string;
  /** Through `/bin/bash -l -c`, as the ordinary user. */
  run(text: string): Promise<Output>;
  destroy(): Promise<unknown>;
}

export interface Side {
  create(): Promise<Box>;
}

export interface SdkBox extends Box {
  sandbox: Sandbox;
}

export async function createThroughSdk(connection: SandboxOpts): Promise<SdkBox> {
  return boxOf(await Sandbox.create({ ...connection, timeoutMs: LIFETIME_MS }));
}

export async function forkThroughSdk({ sandbox }: SdkBox): Promise<SdkBox> {
  const [copy] = await sandbox.fork();
  if (!(copy instanceof Sandbox)) throw copy;
  return boxOf(copy);
}

function boxOf(sandbox: Sandbox): SdkBox {
  return {
    sandbox,
    id: sandbox.sandboxId,
    run: (text) => sandbox.commands.run(text, { timeoutMs: COMMAND_TIMEOUT_MS }),
    destroy: () => sandbox.kill(),
  };
}

export function expectSame(what: string, actual: string, expected: string): void {
  if (actual === expected) return;
  const show = (text: string): string => `${JSON.stringify(text.slice(0, 600))} (${text.length} characters)`;
  throw new Error(`Wrong result from ${what}: got ${show(actual)}, and expected ${show(expected)}`);
}

/** Gives the milliseconds that the command took. Checking its output is not counted. */
export async function runChecked(box: Pick<Box, 'run'>, { text, prints }: Command): Promise<number> {
  const startedAt = performance.now();
  const { stdout, stderr } = await box.run(text);
  const elapsedMs = performance.now() - startedAt;
  expectSame(`the stderr of "${text}"`, stderr, '');
  expectSame(`"${text}"`, stdout, prints);
  return elapsedMs;
}

export async function createAndRun(side: Side, command: Command): Promise<{ box: Box; elapsedMs: number }> {
  const startedAt = performance.now();
  const box = await side.create();
  await runChecked(box, command);
  return { box, elapsedMs: performance.now() - startedAt };
}
