import type { Command } from 'commander';

export function addStorage(_program: Command): void {}
