#!/bin/sh
# Runs streamrare on the kernels that were compiled into the image.
set -eu
home=$(dirname "$0")/..

# Numba files a kernel under the processor it was compiled for. Naming one that every host can stand in
# for (NumPy needs x86-64-v2 too) keeps the builder's kernels valid wherever the image runs.
case $(uname -m) in
    x86_64) export NUMBA_CPU_NAME=x86-64-v2 NUMBA_CPU_FEATURES= ;;
    *) export NUMBA_CPU_NAME=generic ;;
esac

# Numba ignores a cache that it cannot write to. /dev/shm is writable under any user and a read-only root.
if [ -z "${NUMBA_CACHE_DIR:-}" ]; then
    NUMBA_CACHE_DIR=/dev/shm/streamrare-kernels-$(id -u)
    export NUMBA_CACHE_DIR
    install -d -m 700 "$NUMBA_CACHE_DIR"
    cp -R "$home/kernels/." "$NUMBA_CACHE_DIR"
fi

exec "$home/bin/streamrare" "$@"
