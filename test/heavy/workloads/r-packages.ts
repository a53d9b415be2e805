/** Debian's R kernel, with all that it needs beyond the code interpreter's image. */
export const R_PACKAGES = '/var/cache/stockade-test/r-packages';
