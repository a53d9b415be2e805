// Runs before the benchmark loses its network, which installing Docker needs.
import { installDocker } from './docker/installation.ts';
import { parseOptions, USAGE } from './options.ts';

const options = parseOptions(process.argv.slice(2));
if (!options) {
  console.error(USAGE);
  process.exit(2);
}
if (options.sections.some(({ needsDocker }) => needsDocker)) installDocker();
