# shellcheck shell=bash
# Sourced by each suite's `run` script: installs the shared dependencies, and lints the Python code.
tests=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
target=$(realpath -m "${CARGO_TARGET_DIR:-$tests/../target}")
export TEST_BUILD=$target/tests PYTHONPATH=$tests PYTHONDONTWRITEBYTECODE=1
python=$TEST_BUILD/venv/bin/python
mkdir -p "$TEST_BUILD"

fail() {
    echo "$0: $*" >&2
    exit 1
}

# When the first process of these namespaces ends, the kernel ends the others and drops their links, mounts and loop
# devices. So nothing outlives a run, however that ends.
namespaces=(setpriv --pdeathsig KILL unshare --mount --net --pid --mount-proc --kill-child)

require_namespaces() {
    "${namespaces[@]}" true || fail "cannot make network, mount and PID namespaces: this needs root, with CAP_SYS_ADMIN"
}

# Installs the Debian package of each COMMAND:PACKAGE argument whose command is missing.
install_packages() {
    local missing=() pair
    for pair in "$@"; do
        command -v "${pair%%:*}" >/dev/null || missing+=("${pair#*:}")
    done
    python3 -c 'import ensurepip' 2>/dev/null || missing+=(python3-venv)
    if ((${#missing[@]})); then
        apt-get update -qq
        apt-get install -qq -y "${missing[@]}"
    fi
}

# Downloads the Java client and its dependencies into $TEST_BUILD/java.
install_jars() {
    install_pom "$tests/interop/java/pom.xml" "$TEST_BUILD/java"
}

# Downloads the dependencies of a POM into a directory, unless they are there.
install_pom() {
    local pom=$1 out=$2
    if ! cmp -s "$pom" "$out/pom.xml"; then
        rm -rf "$out"
        mvn -q -B -f "$pom" dependency:copy-dependencies -DoutputDirectory="$out"
        cp "$pom" "$out"
    fi
}

install_python() {
    [[ -x $python ]] || python3 -m venv "$TEST_BUILD/venv"
    "$python" -m pip install -q --disable-pip-version-check -r "$tests/harness/requirements.txt"
}

# Lints and type-checks the harness and the suite named by the argument.
lint_python() (
    cd "$tests" || exit
    "$python" -m ruff format --no-cache --quiet --diff harness "$1"
    "$python" -m ruff check --no-cache --quiet harness "$1"
    "$python" -m mypy --cache-dir "$TEST_BUILD/mypy/$1" harness "$1"
)

# Exports RINGMILL as an absolute path. If it is unset, builds the profile named by the argument: debug or release.
find_ringmill() {
    if [[ -z ${RINGMILL:-} ]]; then
        cargo build --quiet --profile "${1/debug/dev}" --locked --manifest-path "$tests/../Cargo.toml" --bin ringmill
    fi
    RINGMILL=$(realpath -m "${RINGMILL:-$target/$1/ringmill}")
    [[ -x $RINGMILL ]] || fail "$RINGMILL is not an executable"
    export RINGMILL
}
