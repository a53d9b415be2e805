import type { Command } from 'commander';
import type { TemplateJson } from '../../api/admin/build-routes.ts';
import { ADMIN } from '../../client/api-client.ts';
import { StockadeError } from '../../core/errors.ts';
import { terminalText } from '../../core/terminal-text.ts';
import { report } from '../failure.ts';
import { connect, type ServerOptions } from '../find-server.ts';
import { print, printJson, printList, shortTime } from '../output.ts';

type Options = ServerOptions & { json?: boolean };

async function list(options: Options): Promise<void> {
  const templates = await (await connect(options)).call<TemplateJson[]>('GET', `${ADMIN}/templates`);
  if (options.json) return printJson(templates);
  const rows = templates.flatMap((template) =>
    (template.versions.length > 0 ? template.versions : [undefined]).map((version) => ({ ...template, version })),
  );
  printList(rows, false, 'There is no template. Make one with "stockade build".', {
    NAME: ({ name }) => name ?? '(none)',
    TAGS: ({ version }) => version?.tags.join(',') ?? '',
    ID: ({ id }) => id,
    BUILT: ({ builtIn, version }) => {
      if (builtIn) return version ? 'built in' : 'on first use';
      return version ? shortTime(version.createdAt) : 'never';
    },
    IMAGES: ({ version }) => version?.origins.map((origin) => origin.split('@')[0]).join(',') ?? '',
  });
}

async function tag(target: string, wanted: string[], options: Options): Promise<void> {
  const [name = ''] = target.split(':');
  // Docker's habit is to repeat the name.
  const tags = wanted.map((each) => (each.startsWith(`${name}:`) ? each.slice(name.length + 1) : each));
  const client = await connect(options);
  const reply = await client.call('POST', `${ADMIN}/template-tags`, { json: { target, tags } });
  if (options.json) printJson(reply);
  else for (const each of tags) print(terminalText(`${name}:${each}`));
}

async function remove(references: string[], options: Options): Promise<void> {
  // The API reads it as the whole template, with every other tag.
  const unclear = references.find((reference) => /:default$/i.test(reference));
  if (unclear) {
    throw new StockadeError('invalid_argument', `${unclear} cannot be deleted alone`, {
      hint: 'To delete the template with all its tags, give only its name.',
    });
  }
  const client = await connect(options);
  const removed: { id: string }[] = [];
  for (const id of references) {
    await client.call('DELETE', `${ADMIN}/templates/${encodeURIComponent(id)}`).then(
      () => removed.push({ id }),
      (error: unknown) => (process.exitCode = report(error)),
    );
  }
  if (options.json) printJson(removed);
  else for (const { id } of removed) print(terminalText(id));
}

export function addTemplates(program: Command): void {
  const templates = program.command('templates').description('list, tag and delete templates');
  templates
    .command('ls', { isDefault: true })
    .alias('list')
    .description("list the project's templates, with a row for each build")
    .option('--json', 'as JSON')
    .action(list);
  templates
    .command('tag')
    .description('give a build further tags, or move them to it')
    .argument('<name[:tag]>', 'the build')
    .argument('<tags...>', 'the tags that are to mean it')
    .option('--json', 'as JSON')
    .action(tag);
  templates
    .command('rm')
    .alias('delete')
    .description('delete templates, or single tags of them')
    .argument('<name[:tag]...>', 'a name or an id for a whole template; name:tag for that tag alone')
    .option('--json', 'as JSON')
    .action(remove);
}
