import type { Command } from 'commander';

export function addForward(_program: Command): void {}
