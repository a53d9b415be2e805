export const VOLUME_OPERATIONS = {};
