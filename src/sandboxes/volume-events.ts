export const VOLUME_CALL_EVENTS = {};
