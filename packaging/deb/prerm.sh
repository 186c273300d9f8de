#!/bin/sh
set -e
# Afterwards there would be no command to undo it with.
if [ "$1" = remove ]; then
    /usr/bin/cuota setup --undo
fi
