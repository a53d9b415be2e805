import { DEFAULT_TAG, type Template, type Version } from '../../catalogue/template.ts';
import type { Limits } from '../../policy/policy.ts';
import { type BuildRecord, hasEnded, type Report } from '../../templates/build-history.ts';
import { type LogEntry, textOf } from '../../templates/build-log.ts';
import { isoTime } from '../rest-context.ts';
import { ENVD_VERSION, resources, type Schemas } from './replies.ts';

/** The Python client parses a build's id as a UUID. */
const NO_BUILD = '00000000-0000-0000-0000-000000000000';

/** A version that has no record of its build: a snapshot, a built-in image, or an old one. */
export function recordOf({ id: template, project }: Template, version: Version): BuildRecord {
  const {
    id,
    tags,
    createdAtMs,
    environment: { cpus, memoryBytes },
  } = version;
  return { id, project, template, status: 'ready', tags, cpus, memoryBytes, createdAtMs, updatedAtMs: createdAtMs };
}

/** What a sandbox from it would get, under these limits. */
function sizeOf({ cpus = Infinity, memoryBytes = Infinity }: Partial<BuildRecord>, limits: Limits) {
  return resources({
    ...limits,
    cpus: Math.min(cpus, limits.cpus),
    memoryBytes: Math.min(memoryBytes, limits.memoryBytes),
  });
}

export function identity({ id, name, builtIn }: Template) {
  const names = name === undefined ? [] : [name];
  return { templateID: id, names, aliases: names, public: builtIn ?? false };
}

function summary(template: Template, builds: BuildRecord[]) {
  return {
    ...identity(template),
    createdAt: isoTime(template.createdAtMs),
    updatedAt: isoTime(Math.max(template.createdAtMs, ...builds.map(({ updatedAtMs }) => updatedAtMs))),
    // Stockade keeps no count of these.
    spawnCount: 0,
    lastSpawnedAt: null,
  };
}

/** `builds` are newest first. */
export function listed(template: Template, builds: BuildRecord[], limits: Limits): Schemas['Template'] {
  const version = template.versions.find(({ tags }) => tags.includes(DEFAULT_TAG)) ?? template.versions.at(-1);
  const shown = version ? recordOf(template, version) : builds[0];
  return {
    ...summary(template, builds),
    ...sizeOf(shown ?? {}, limits),
    buildID: shown?.id ?? NO_BUILD,
    buildStatus: shown?.status ?? 'waiting',
    buildCount: builds.length,
    envdVersion: ENVD_VERSION,
    createdBy: null,
  };
}

export function detail(
  template: Template,
  page: BuildRecord[],
  all: BuildRecord[],
  limits: Limits,
): Schemas['TemplateWithBuilds'] {
  const builds = page.map((build) => ({
    ...sizeOf(build, limits),
    buildID: build.id,
    status: build.status,
    envdVersion: ENVD_VERSION,
    createdAt: isoTime(build.createdAtMs),
    updatedAt: isoTime(build.updatedAtMs),
    finishedAt: hasEnded(build) ? isoTime(build.updatedAtMs) : undefined,
  }));
  return { ...summary(template, all), builds };
}

export function tags({ versions }: Template): Schemas['TemplateTag'][] {
  return versions.flatMap(({ id, tags: all, createdAtMs }) =>
    all.map((tag) => ({ tag, buildID: id, createdAt: isoTime(createdAtMs) })),
  );
}

export const levelOf = (entry: LogEntry): Schemas['LogLevel'] => (entry.type === 'note' ? entry.level : 'info');

/** E2B counts neither the source nor the finish among the steps. */
function stepName(step: number, { entries }: Report): string {
  if (step <= 1) return 'base';
  return step === entries.find((entry) => entry.type === 'step')?.total ? 'finalize' : String(step - 1);
}

export function logEntry(entry: LogEntry, report: Report): Schemas['BuildLogEntry'] {
  return {
    timestamp: isoTime(entry.atMs),
    level: levelOf(entry),
    message: textOf(entry),
    step: stepName(entry.step, report),
  };
}

export function reason(report: Report): Schemas['BuildStatusReason'] {
  const step = report.entries.at(-1)?.step;
  const warnings = report.entries.filter((entry) => entry.step === step && levelOf(entry) === 'warn');
  return {
    // A client that follows no log would otherwise never learn of a denial.
    message: [report.failure ?? 'The build failed', ...warnings.slice(0, 5).map(textOf)].join('\n'),
    step: step === undefined ? undefined : stepName(step, report),
    logEntries: warnings.map((entry) => logEntry(entry, report)),
  };
}
