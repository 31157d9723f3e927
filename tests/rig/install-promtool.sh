#!/bin/bash
# Take promtool alone out of Debian's package, which would also start a server. From Debian 13 it has its own package.
set -euo pipefail

folder=${GRESGEN_RIG_DIR:-$HOME/.cache/gresgen-rig}/promtool
[ -e "$folder/.ready" ] && exit
rm -rf "$folder"
mkdir -p "$folder"
cd "$folder"
apt-get download -qq "$(apt-cache pkgnames promtool | grep -x promtool || echo prometheus)" 2>"$folder.log"
dpkg-deb --fsys-tarfile ./*.deb | tar -x --strip-components=3 ./usr/bin/promtool
rm ./*.deb
touch .ready
