export { ADMIN, ApiClient, type Call, connectionLost, remoteError } from '../client/api-client.ts';
