import { contractSuite } from './contract/suite.ts';

await contractSuite('gvisor');
