import type { Command } from 'commander';

export function addObjects(_program: Command): void {}
