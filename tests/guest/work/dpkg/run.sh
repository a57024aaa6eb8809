# shellcheck shell=sh
# Builds a package, and installs, upgrades and purges it: in a cell's own root, or else in a folder.
set -eu
umask 022
if [ -n "${PARACELL_GATE:-}" ]; then
    root=
else
    root=$PWD/root
    mkdir -p "$root/var/lib/dpkg"
    set -- --root="$root" --log=/dev/null --force-not-root --force-script-chrootless
fi

mkdir -p tree/DEBIAN tree/usr/bin tree/etc
echo setting >tree/etc/cell-greeter.conf
echo /etc/cell-greeter.conf >tree/DEBIAN/conffiles
cat >tree/DEBIAN/postinst <<'END'
#!/bin/sh
echo "$1 after ${2:-nothing}" >>"$HOME/configured"
END
for version in 1 2; do
    cat >tree/DEBIAN/control <<END
Package: cell-greeter
Version: $version
Architecture: all
Maintainer: test <test@example.invalid>
Description: prints its version
END
    printf '#!/bin/sh\necho version %s\n' "$version" >tree/usr/bin/cell-greeter
    chmod +x tree/DEBIAN/postinst tree/usr/bin/cell-greeter
    dpkg-deb --root-owner-group --build tree greeter.deb >&2
    dpkg "$@" -i greeter.deb >&2
    "$root/usr/bin/cell-greeter"
done
cat "$HOME/configured" "$root/etc/cell-greeter.conf"
dpkg "$@" --verify cell-greeter
dpkg "$@" --status cell-greeter | grep ^Status
dpkg "$@" --purge cell-greeter >&2
test -e "$root/usr/bin/cell-greeter" || test -e "$root/etc/cell-greeter.conf" || echo purged
