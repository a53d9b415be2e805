export const KERNEL_TIERS = ['gvisor', 'microvm'];

/** For `host:` in a test's config. No test machine is known to have KVM. */
export const EMULATED = 'emulateMicrovms: true';

/** It prints the number of the fork that failed, and its children end with it. */
export const FORK_UNTIL_REFUSED = `perl -e 'pipe R, W; for (1..100) { (fork // do { print; exit 1 }) or do { close W; <R>; exit } }'`;
