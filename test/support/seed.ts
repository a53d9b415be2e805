import fc from 'fast-check';

// Every run tries the same cases. Set TEST_SEED to try others.
fc.configureGlobal({ seed: Number(process.env.TEST_SEED ?? 1) });
