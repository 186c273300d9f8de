#!/bin/sh
set -e
# An upgrade renews the copy that "cuota setup" made. If it cannot, the old copy stays in use.
if [ "$1" = configure ] && grep -qs '^/usr/lib/cuota/libcuota.so' /etc/ld.so.preload; then
    /usr/bin/cuota setup || echo "cuota: mend that, and run: sudo cuota setup" >&2
fi
