import type { Command } from 'commander';

export function addVolumes(_program: Command): void {}
