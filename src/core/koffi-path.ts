import { existsSync } from 'node:fs';
import { createRequire } from 'node:module';

/** A checkout's build, and root's copy of any, has the addon beside it. A package takes the one that npm chose for this machine. */
export function koffiPath(): string {
  const beside = `${import.meta.dirname}/koffi.node`;
  if (existsSync(beside)) return beside;
  const { platform, arch } = process;
  const koffi = createRequire(import.meta.url).resolve('koffi');
  return createRequire(koffi).resolve(`@koromix/koffi-${platform}-${arch}/${platform}_${arch}/koffi.node`);
}
