import { createRequire } from 'node:module';
import type Koffi from 'koffi';
import { koffiPath } from './koffi-path.ts';

/** What `koffi` means in a build: the addon itself, without the package's search for it. */
export default createRequire(import.meta.url)(koffiPath()) as typeof Koffi;
