# shellcheck shell=bash
# Sourced by run and by ../torture/run, which share the clients and the linters. INTEROP_BUILD says where those go.
interop=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
python=$INTEROP_BUILD/venv/bin/python

install_jars() {
    local out=$INTEROP_BUILD/java
    if ! cmp -s "$interop/java/pom.xml" "$out/pom.xml"; then
        rm -rf "$out"
        mvn -q -B -f "$interop/java/pom.xml" dependency:copy-dependencies -DoutputDirectory="$out"
        cp "$interop/java/pom.xml" "$out"
    fi
}

install_python() {
    [[ -x $python ]] || python3 -m venv "$INTEROP_BUILD/venv"
    "$python" -m pip install -q --disable-pip-version-check -r "$interop/requirements.txt"
}

# Lints the current folder. The argument is where mypy keeps its cache.
lint_python() {
    "$python" -m ruff format --config "$interop/pyproject.toml" --no-cache --quiet --diff
    "$python" -m ruff check --config "$interop/pyproject.toml" --no-cache --quiet
    "$python" -m mypy --config-file "$interop/pyproject.toml" --cache-dir "$1"
}
