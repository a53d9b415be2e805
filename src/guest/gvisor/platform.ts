import type { Prepare } from '../platform.ts';

export const prepare: Prepare = () => Promise.reject(new Error('This agent cannot run in the gvisor tier'));
