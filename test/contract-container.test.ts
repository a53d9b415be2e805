import { contractSuite } from './contract/suite.ts';

await contractSuite('container', { alsoOverSocket: true });
