#!/bin/bash
# ansible-lint and ansible-test sanity, on the built collection.
# Usage: ansible-checks.sh BIN_DIR COLLECTION.tar.gz
set -euo pipefail

PATH=$(realpath "$1"):$PATH
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export ANSIBLE_HOME=$scratch/home ANSIBLE_COLLECTIONS_PATH=$scratch LC_ALL=C.UTF-8
exec </dev/null

ansible-galaxy collection install "$2" -p "$scratch" >/dev/null
# The tarball has no galaxy.yml, and ansible-lint checks that too.
cp -r ansible "$scratch/source"
(cd "$scratch/source" && ansible-lint --offline --profile production --strict)
cd "$scratch/ansible_collections/gresgen/gpu"
ansible-test sanity --python "$(python -c 'import sys; print("%d.%d" % sys.version_info[:2])')"
