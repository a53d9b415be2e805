import type { Command } from 'commander';

export function addReload(_program: Command): void {}
