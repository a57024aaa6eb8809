# shellcheck shell=sh
# Makes a repository for apt in the working directory: one package, and another that it depends on.
set -eu
umask 022
package() {
    mkdir -p "$1/DEBIAN" "$1/usr/bin"
    printf '#!/bin/sh\n%s\n' "$3" >"$1/usr/bin/$2"
    chmod +x "$1/usr/bin/$2"
    printf 'Package: %s\nVersion: 1\nArchitecture: all\nDescription: test\n%b' "$1" "$4" >"$1/DEBIAN/control"
    echo 'Maintainer: test <test@example.invalid>' >>"$1/DEBIAN/control"
    dpkg-deb --root-owner-group --build "$1"
    {
        cat "$1/DEBIAN/control"
        echo "Filename: ./$1.deb"
        echo "Size: $(wc -c <"$1.deb")"
        echo "SHA256: $(sha256sum <"$1.deb" | cut -d' ' -f1)"
        echo
    } >>Packages
}
package greeting greeting 'echo hello from a package' ''
package greeter greet greeting 'Depends: greeting\n'
