import { createRequire } from 'node:module';
import type Koffi from 'koffi';

/** What `koffi` means in a build: the addon that lies beside the bundle, without the package's search for it. */
export default createRequire(import.meta.url)('./koffi.node') as typeof Koffi;
