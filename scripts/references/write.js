// `npm run docs`
import { writeFileSync } from 'node:fs';
import { register } from 'node:module';

register('./typescript-hook.js', import.meta.url);
const { references } = await import('./references.js');
for (const [path, text] of Object.entries(await references()))
  writeFileSync(new URL(`../../${path}`, import.meta.url), text);
