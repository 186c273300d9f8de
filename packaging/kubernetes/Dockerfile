# Adds cuota to an image that has glibc 2.28 or newer. NOT RUN: the tests have no container engine.
#
#   scripts/dist
#   docker build -f packaging/kubernetes/Dockerfile --build-arg BASE=YOUR-IMAGE -t trainer target/dist
ARG BASE=nvidia/cuda:12.8.1-runtime-ubuntu24.04
FROM ${BASE}

# If the image has a user of its own, name it again in a USER line at the end.
USER 0
RUN --mount=type=bind,target=/dist \
    tar -xzf /dist/cuota-*-"$(uname -m)"-linux.tar.gz --strip-components=1 -C /usr/local \
    && /usr/local/bin/cuota setup
