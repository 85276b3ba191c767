# shellcheck shell=bash
# Sourced by the other scripts: goes to the project's root and installs what they need under target/.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

export AWS_EC2_METADATA_DISABLED=true

# use_python NAME REQUIREMENTS [PIP_OPTION...]: puts a virtual environment with those packages first on PATH.
use_python() {
    local folder="$PWD/target/python/$1"
    if ! cmp -s "$2" "$folder/requirements.txt"; then
        python3 -m venv "$folder"
        "$folder/bin/pip" install --quiet --requirement "$2" "${@:3}"
        cat "$2" >"$folder/requirements.txt"
    fi
    PATH="$folder/bin:$PATH"
}

# need COMMAND PACKAGE...: installs Debian packages unless the command, a name or a path, is there.
need() {
    command -v "$1" >/dev/null && return
    local as_root=()
    [ "$(id -u)" = 0 ] || as_root=(sudo)
    command -v apt-get >/dev/null || { echo "Please install $1 and run this again." >&2; exit 1; }
    "${as_root[@]}" apt-get -o DPkg::Lock::Timeout=300 -qq update
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get -o DPkg::Lock::Timeout=300 -qq install --no-install-recommends "${@:2}" >/dev/null
}

need_kcat() {
    need_conda kcat kafkacat=1.7.1
}

need_postgres() {
    need openssl openssl
    compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null || need initdb postgresql
}

need_cluster() {
    need_postgres
    need /usr/sbin/haproxy haproxy
}

# Has the tests start conda-forge's newest PostgreSQL.
use_newest_postgres() {
    need_conda postgres postgresql=18
    export FANWISE_TEST_POSTGRES_BIN="$PWD/target/tools/postgres/bin"
}

# Has the tests put PgBouncer between a cluster's nodes and PostgreSQL.
use_pgbouncer() {
    need /usr/sbin/pgbouncer pgbouncer
    export FANWISE_TEST_PGBOUNCER=1
}

need_mysql() {
    need mariadb-install-db mariadb-server-core mariadb-client-core
    need_conda mysql mysql-server=8.4
}

# Installs the servers that jobs write to. The tests start them.
need_databases() {
    need_postgres
    need_mysql
    need /usr/sbin/pgbouncer pgbouncer
    need_conda seaweedfs seaweedfs=4.18
    need_node_packages testing/outputs
}

# need_node_packages FOLDER: installs what the folder's package-lock.json lists.
need_node_packages() {
    need npm npm
    if ! cmp -s "$1/package-lock.json" "$1/node_modules/installed.json"; then
        npm ci --prefix "$1" --ignore-scripts --loglevel error
        cat "$1/package-lock.json" >"$1/node_modules/installed.json"
    fi
}

# need_conda NAME PACKAGE...: installs conda-forge packages in target/tools/NAME.
need_conda() {
    local folder="$PWD/target/tools/$1"
    [ "$(cat "$folder/packages" 2>/dev/null)" = "${*:2}" ] && return
    command -v micromamba >/dev/null || { echo "Please install micromamba and run this again." >&2; exit 1; }
    rm -rf "$folder"
    micromamba create --quiet --yes --prefix "$folder" --channel conda-forge "${@:2}"
    echo "${*:2}" >"$folder/packages"
}

# need_unpacked NAME PACKAGE: unpacks a Debian package in target/tools/NAME. Installing it would start a service.
need_unpacked() {
    local folder="$PWD/target/tools/$1"
    [ -d "$folder/usr" ] && return
    mkdir -p "$folder"
    (cd "$folder" && apt-get -qq download "$2" && dpkg --extract ./*.deb .)
}
