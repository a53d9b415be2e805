// Runs before the benchmark loses its network, which installing packages needs.
import { buildTemplates, installMissing } from './installation.ts';
import { parseOptions, USAGE } from './options.ts';

const options = parseOptions(process.argv.slice(2));
if (!options) {
  console.error(USAGE);
  process.exit(2);
}
installMissing(options.sections.flatMap(({ needs }) => needs));
buildTemplates(options.sections.flatMap(({ templates = [] }) => templates));
for (const section of options.sections) section.prepare?.();
