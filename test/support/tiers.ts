export const KERNEL_TIERS = ['gvisor', 'microvm'];

/** For `host:` in a test's config. No test machine is known to have KVM. */
export const EMULATED = 'emulateMicrovms: true';
