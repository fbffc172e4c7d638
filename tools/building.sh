# What build-interpreter and build-firmware share: sources from Debian trixie, a lock and a log.
# The script that reads this sets `root` first, and `work` before it calls anything.

SUITE=trixie
MPY_CROSS=1.25.0.post2

tools=$root/.tools
debian=$tools/debian

fail() {
    echo "$(basename "$0"): $*" >&2
    exit 2
}

need() { # PROGRAM PACKAGE
    command -v "$1" >/dev/null || fail "there is no \`$1\`: apt-get install $2"
}

logged() { # Builds are noisy, so show only the end of one that fails.
    "$@" >>"$work/log" 2>&1 || { tail -n 20 "$work/log" >&2; fail "\`$1\` failed; see $work/log"; }
}

lock() { # Parallel test workers may all ask at once.
    need flock util-linux
    mkdir -p "$work"
    exec 9>"$work/lock"
    flock 9
}

recipe() { # Changes with the two scripts, but not with their comments.
    cat "$0" "$root/tools/building.sh" | grep -v '^#' | cksum
}

private_apt() {
    apt-get -o Dir::Etc::SourceList="$debian/sources.list" -o Dir::Etc::SourceParts=- \
        -o Dir::State::Lists="$debian/lists" -o Dir::Cache="$debian/cache" \
        -o APT::Update::Error-Mode=any -o APT::Sandbox::User="$(id -un)" "$@"
}

download() ( # NAME APT-ARGUMENT...: into an empty $debian/NAME, unless that is done
    folder=$debian/$1
    shift
    mkdir -p "$debian/lists/partial" "$debian/cache"
    exec 8>"$debian/lock"
    flock 8
    [ -d "$folder" ] && return
    need apt-get "apt (this script needs Debian)"
    keyring=/usr/share/keyrings/debian-archive-keyring.gpg
    [ -f $keyring ] || fail "there is no $keyring: apt-get install debian-archive-keyring"
    # shellcheck disable=SC2016  # apt expands these
    mirror=${DEBIAN_MIRROR:-$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | head -n 1)}
    [ -n "$mirror" ] || fail "apt knows no Debian mirror: run apt-get update, or set DEBIAN_MIRROR"
    if [ -z "$(find "$debian" -maxdepth 1 -name updated -mmin -60)" ]; then
        for kind in deb deb-src; do
            echo "$kind [signed-by=$keyring] $mirror $SUITE main"
        done >"$debian/sources.list"
        logged private_apt update
        touch "$debian/updated"
    fi
    rm -rf "$folder.partial"
    mkdir "$folder.partial"
    cd "$folder.partial"
    logged private_apt "$@"
    mv "$folder.partial" "$folder"
)

unpack_source() { # SOURCE-PACKAGE FOLDER
    need dpkg-source dpkg-dev
    download "$1" source --download-only "$1"
    rm -rf "$2"
    logged dpkg-source --no-copy --extract "$debian/$1"/*.dsc "$2"
}

unpack_library() { # NAME FOLDER: what the package NAME-source keeps in /usr/src
    download "$1" download "$1-source"
    rm -rf "$2" "$work/unpacked"
    logged dpkg --extract "$debian/$1"/*.deb "$work/unpacked"
    mv "$work/unpacked/usr/src/$1" "$2"
}

unpack_micropython() { # into $work/micropython, with its compiler at $work/mpy-cross
    need make make
    need python3 python3-venv
    unpack_source micropython "$work/micropython"
    logged python3 -m venv "$work/venv"
    logged "$work/venv/bin/pip" install "mpy-cross==$MPY_CROSS"
    program=$("$work/venv/bin/python" -c 'import mpy_cross; print(mpy_cross.mpy_cross)')
    chmod +x "$program"
    ln -sf "$program" "$work/mpy-cross"
    # Debian's source has no micropython-lib, and a build only checks that its README is there.
    mkdir -p "$work/no-lib"
    : >"$work/no-lib/README.md"
}
