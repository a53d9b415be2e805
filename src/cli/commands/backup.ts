import type { Command } from 'commander';

export function addBackup(_program: Command): void {}

/** Under `stockade snapshots`. */
export function addArchive(_snapshots: Command): void {}
