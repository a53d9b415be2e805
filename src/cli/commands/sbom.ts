import { Argument, type Command } from 'commander';
import { WORKLOAD_TEMPLATES } from '../../core/workload-templates.ts';
import type { ServerOptions } from '../find-server.ts';
import { printJson } from '../output.ts';

export function addSbom(program: Command): void {
  const template = new Argument('[template]', 'a built-in one (default: Stockade itself)');
  program
    .command('sbom')
    .description('print a CycloneDX bill of materials, of Stockade or of a built-in image')
    .addArgument(template.choices(['base', 'minimal', ...WORKLOAD_TEMPLATES]))
    .action(async (name: string | undefined, options: ServerOptions) =>
      printJson(
        name === undefined
          ? (await import('../sbom/package-bom.ts')).packageBom()
          : await (await import('../sbom/image-bom.ts')).imageBom(name, options),
      ),
    );
}
