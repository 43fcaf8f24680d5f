#!/bin/sh
# The guest's first process, which becomes systemd. It starts none of the services that the host has enabled.
set -eu
# The host may be a container, which systemd would take the guest for too.
rm -rf /.dockerenv /etc/systemd/system/*.wants
: >/etc/fstab
cat >/etc/systemd/system/script.service <<'END'
[Unit]
After=multi-user.target
Wants=multi-user.target

[Service]
ExecStart=sh -c 'sh /run/exchange/script; echo $$? >/run/exchange/status; /run/busybox poweroff -f'
StandardOutput=tty
TTYPath=/dev/console
END
# These would take the console, and walk the host's /tmp.
systemctl --quiet mask getty.target systemd-tmpfiles-setup.service
exec /lib/systemd/systemd --unit=script.service --show-status=no
