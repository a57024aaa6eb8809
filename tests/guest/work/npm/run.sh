# shellcheck shell=sh
# Installs a tarball with npm, which runs its install script, and uses it from Node.
set -eu
mkdir package app
cp "$SOURCE/index.js" package
cat >package/package.json <<'END'
{
  "name": "summer",
  "version": "1.2.3",
  "bin": { "summer": "index.js" },
  "scripts": { "postinstall": "echo built >built" }
}
END
tar czf summer.tgz package
cd app
echo '{ "name": "app" }' >package.json
npm install --offline --no-audit --no-fund --no-update-notifier --loglevel=error ../summer.tgz >&2
cat node_modules/summer/built
node --print 'require("./package-lock.json").packages["node_modules/summer"].version'
node_modules/.bin/summer
