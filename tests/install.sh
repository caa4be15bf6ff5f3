# shellcheck shell=bash
# Sourced from the project's root by the scripts that need more than Rust.

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

update_packages() {
    as_root timeout 300 apt-get update -qq
}

# Installs those of these Debian packages that are missing.
install_packages() {
    local package missing=()
    for package in "$@"; do
        dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || missing+=("$package")
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    update_packages
    as_root env DEBIAN_FRONTEND=noninteractive \
        timeout 900 apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# Takes one program out of a Debian package and puts it in PATH, so that the package's server is never started.
install_program() {
    local program=$1 package=$2 tools="${CARGO_TARGET_DIR:-$PWD/target}/tools" folder
    export PATH="$tools:$PATH"
    [ ! -x "$tools/$program" ] || return 0
    mkdir -p "$tools"
    update_packages
    folder=$(mktemp -d)
    (cd "$folder" && apt-get download -qq -o APT::Sandbox::User="$(id -un)" "$package")
    dpkg-deb --fsys-tarfile "$folder"/*.deb | tar -x -C "$tools" --strip-components=3 "./usr/bin/$program"
    rm -r "$folder"
}

# Installs a requirements file into .venv, and puts that first in PATH.
install_python() {
    [ -x .venv/bin/pip ] || python3 -m venv .venv
    .venv/bin/pip install --quiet --disable-pip-version-check -r "$1"
    export PATH="$PWD/.venv/bin:$PATH"
}
