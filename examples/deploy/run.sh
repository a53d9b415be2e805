#!/bin/sh
# Deploys the app beside this file, changes it, goes back, and removes it. It needs no running server.
set -eu
here=$(dirname "$0")
stockade() { "$here/../../stockade" "$@"; }

url=$(stockade deploy "$here/app" --name hello --port 3000 -- node server.mjs)
token=$(stockade deployments token hello)
call() { curl -fsS -H "E2B-Traffic-Access-Token: $token" "$url"; }
call

stockade deploy --name hello --env GREETING=Ahoy >/dev/null
call

stockade deployments rollback hello
call

stockade deployments rm hello >/dev/null
