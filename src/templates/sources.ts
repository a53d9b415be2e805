import { describeProgress } from '../catalogue/first-builds.ts';
import type { Environment, Found } from '../catalogue/template.ts';
import { partsOf } from '../core/image.ts';
import { builtInTemplateOf, parseImageReference } from '../core/image-reference.ts';
import type { RegistryLogin } from '../core/registry-login.ts';
import type { BuildProgress } from '../core/workload-templates.ts';
import type { Source } from '../dockerfile/plan.ts';
import { enforce } from '../policy/decide.ts';
import type { Draft } from './job.ts';
import type { Pulled } from './oci/pulls.ts';
import type { StepRunner } from './step-runner.ts';

const rawDraft = (environment: Environment): Draft => ({ environment, variables: environment.env, isPrepared: false });

/** What FROM and COPY --from name. Each is held until the build ends, and is the same thing throughout it. */
export class Sources {
  /** Those that are through. */
  readonly stages: Draft[] = [];
  readonly #opened = new Map<string, Draft>();
  readonly #login: RegistryLogin | undefined;

  /** `login` is for an image that the plan gives none for. */
  constructor(login: RegistryLogin | undefined) {
    this.#login = login;
  }

  async open(runner: StepRunner, source: Source): Promise<Draft> {
    const key = JSON.stringify(source);
    const draft = this.#opened.get(key) ?? (await this.#open(runner, source));
    this.#opened.set(key, draft);
    return draft;
  }

  async #open(runner: StepRunner, source: Source): Promise<Draft> {
    const { parts, caller, signal, force, pull, terms } = runner.job;
    const request = { caller, policy: terms().policy, signal, log: (line: string) => runner.note('info', line) };
    switch (source.type) {
      case 'scratch':
        return rawDraft({ image: { layers: [] }, env: {}, origins: [] });
      case 'stage':
        return this.stages[source.index] as Draft;
      case 'template':
        return fromTemplate(runner, await obtain(runner, source.reference));
      case 'archive': {
        const load = (path: string) => parts.pulls.load({ ...request, path, id: source.upload });
        return fromImage(runner, await parts.uploads.withFile(caller.project, source.upload, load));
      }
      default: {
        const { reference } = source;
        const { catalogue } = parts;
        const isTemplate =
          source.type === 'named' &&
          (catalogue.lookUp(caller.project, reference) ?? catalogue.unbuilt(caller.project, reference));
        const template = isTemplate ? reference : builtInTemplateOf(parseImageReference(reference));
        if (template) return this.#open(runner, { type: 'template', reference: template });
        const login = source.login ? { type: 'registry' as const, ...source.login } : this.#login;
        return fromImage(runner, await parts.pulls.pull({ ...request, reference, login, refresh: force || pull }));
      }
    }
  }
}

/** Waits for the first build of a built-in template, and logs each tenth of that. */
async function obtain(runner: StepRunner, reference: string): Promise<Found> {
  const { parts, caller, signal } = runner.job;
  let logged = '';
  const onProgress = (progress: BuildProgress): void => {
    const stage = `${progress.template} ${Math.floor(progress.percent / 10)}`;
    if (stage !== logged) runner.note('info', `Building the built-in image ${describeProgress(progress)}`);
    logged = stage;
  };
  await parts.catalogue.untilBuilt(caller, reference, { signal, onProgress });
  return parts.catalogue.resolve(caller.project, reference);
}

async function fromTemplate({ job }: StepRunner, found: Found): Promise<Draft> {
  const { parts, caller } = job;
  const { snapshot } = found.version;
  // Its files are only for keys that could have had its sandbox.
  if (snapshot) parts.creation.policyFor(caller, snapshot.policy);
  enforce(job.terms().policy, { type: 'use-image', origins: found.version.environment.origins });
  const { environment } = (await parts.catalogue.ready(found)).version;
  job.defer(parts.storage.hold(partsOf(environment.image)));
  // A built-in image works as it is, but once it has been through the same hands the finish seldom has anything to add.
  return { environment, variables: environment.env, isPrepared: !found.template.builtIn, origin: environment };
}

/** E2B takes neither the user nor the directory from an image. */
async function fromImage({ job }: StepRunner, pulled: Pulled): Promise<Draft> {
  const { images } = job.parts;
  job.defer(() => pulled.release());
  for (const key of pulled.environment.origins) {
    await images.put({ project: job.caller.project, key, layers: [] }, job.template);
    await job.used(images, key);
  }
  const { user: _, workdir: __, ...rest } = pulled.environment;
  return rawDraft(job.dialect === 'e2b' ? rest : pulled.environment);
}
