# From the top of a checkout: docker build -f deploy/Dockerfile -t stockade .
# BASE is Debian, with Node 20.19 or later and npm.
ARG BASE=node:26-trixie-slim

FROM $BASE AS build
WORKDIR /source
# The addon may have to be compiled, so it gets a layer that a change of the source leaves alone.
COPY package.json package-lock.json ./
COPY scripts/sqlite-addon scripts/find-node.sh scripts/
RUN npm ci --ignore-scripts --no-audit --no-fund && scripts/sqlite-addon "$(command -v node)"
COPY . .
RUN touch node_modules/.package-lock.json && ./stockade --version

FROM $BASE
# scripts/build-image makes its system from the same two files.
COPY deploy/system /tmp/system
RUN apt-get update \
  && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends $(cat /tmp/system/packages) \
  && sh -e /tmp/system/prepare.sh \
  && rm -rf /var/lib/apt/lists/* /tmp/system
COPY --from=build /source/dist /opt/stockade/dist
COPY scripts/find-node.sh /opt/stockade/scripts/
COPY LICENSE stockade deploy/entrypoint /opt/stockade/

VOLUME ["/var/lib/stockade", "/root"]
EXPOSE 7373
# The first start builds the base image.
HEALTHCHECK --interval=5s --start-period=30m \
  CMD ["node", "-e", "fetch('http://127.0.0.1:7373/health').then(({ ok }) => process.exit(ok ? 0 : 1))"]
ENTRYPOINT ["tini", "--", "/opt/stockade/entrypoint"]
# Docker's port forwarder is the proxy. Keys travel in clear, so publish the port on 127.0.0.1 only.
CMD ["serve", "--listen", "0.0.0.0", "--behind-proxy", "--public-url", "http://127.0.0.1:7373"]
