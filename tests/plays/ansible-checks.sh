#!/bin/bash
# ansible-lint and ansible-test sanity, on the built collection.
# Usage: ansible-checks.sh NEWEST_VENV OLDEST_VENV COLLECTION.tar.gz
set -euo pipefail

newest=$(realpath "$1") oldest=$(realpath "$2")
PATH=$newest/bin:$PATH
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export HOME=$scratch/user ANSIBLE_COLLECTIONS_PATH=$scratch LC_ALL=C.UTF-8
mkdir -p "$HOME/.ansible/test/cache"
exec </dev/null

sanity() {
    local venv=$1 pip_version
    shift
    # ansible-test downloads get-pip unless its cache has a bootstrap script. This one needs only the package index.
    pip_version=$(grep -m1 -oP "^ +pip='\K[0-9.]+" "$venv"/lib/*/site-packages/ansible_test/_internal/python_requirements.py)
    cat >"$HOME/.ansible/test/cache/get_pip_${pip_version//./_}.py" <<'PYTHON'
import subprocess, sys
subprocess.check_call([sys.executable, "-m", "ensurepip"])
subprocess.check_call([sys.executable, "-m", "pip", "install", *(word for word in sys.argv[1:] if "==" in word)])
PYTHON
    PATH=$venv/bin:$PATH ansible-test sanity --python "$("$venv/bin/python" -V | grep -oP '\d+\.\d+')" "$@"
}

ansible-galaxy collection install --force "$3" -p "$scratch" >/dev/null
# The tarball has no galaxy.yml, and ansible-lint checks that too.
cp -r ansible "$scratch/source"
(cd "$scratch/source" && ansible-lint --offline --profile production --strict)
cd "$scratch/ansible_collections/gresgen/gpu"
# The newest pylint test takes a dependency from outside the package index.
sanity "$newest" --skip-test pylint
sanity "$oldest" --test pylint
