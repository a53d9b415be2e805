import { readFileSync } from 'node:fs';
import { tolerating } from '../../core/errors.ts';

export const DPKG = '/var/lib/dpkg';

/** An installed Debian package. */
export interface Package {
  name: string;
  version: string;
  /** What its files in dpkg's `info` directory are called, less their suffix. */
  infoName: string;
  essential: boolean;
  provides: string[];
  /** Any one name of each list will do. */
  needs: string[][];
  /** Its paragraph of the status file. */
  record: string;
}

function relations(text: string): string[][] {
  const names = (choice: string): string[] => choice.split('|').flatMap((part) => /[^\s(:]+/.exec(part)?.[0] ?? []);
  return text
    .split(',')
    .map(names)
    .filter((choice) => choice.length > 0);
}

/** Reads dpkg's status file. */
export function parsePackages(status: string): Package[] {
  return status.split(/\n{2,}/).flatMap((paragraph) => {
    const field = (name: string): string => new RegExp(`^${name}: *(.*)`, 'm').exec(paragraph)?.[1] ?? '';
    if (!field('Status').endsWith(' installed')) return [];
    const name = field('Package');
    return {
      name,
      version: field('Version'),
      infoName: field('Multi-Arch') === 'same' ? `${name}:${field('Architecture')}` : name,
      essential: field('Essential') === 'yes',
      provides: relations(field('Provides')).flat(),
      needs: relations(`${field('Pre-Depends')},${field('Depends')}`),
      record: `${paragraph.trimEnd()}\n\n`,
    };
  });
}

export function installedIn(root: string): Package[] {
  return parsePackages(readFileSync(`${root}${DPKG}/status`, 'utf8'));
}

/** The package of that name, or else the first that stands in for it. */
export function findPackage(packages: Package[], name: string): Package | undefined {
  return packages.find((found) => found.name === name) ?? packages.find(({ provides }) => provides.includes(name));
}

/** Its files and directories, where they really are: `/bin` and its like are links into `/usr`. */
export function pathsOf(root: string, { infoName }: Package): string[] {
  const list = tolerating(['ENOENT'], () => readFileSync(`${root}${DPKG}/info/${infoName}.list`, 'utf8')) ?? '';
  return list.replace(/^\/(s?bin|lib(?:64)?)\//gm, '/usr/$1/').split('\n');
}
