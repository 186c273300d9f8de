# Adds cuota to an image that has glibc 2.28 or newer. With --target node, it makes the image for node.yaml.
#
#   scripts/dist
#   docker build -f packaging/kubernetes/Dockerfile --build-arg BASE=YOUR-IMAGE -t trainer target/dist
ARG BASE=nvidia/cuda:12.8.1-runtime-ubuntu24.04

FROM ${BASE} AS unpacked
USER 0
COPY cuota-*-linux.tar.gz /dist/
RUN mkdir /cuota && tar -xzf /dist/cuota-*-"$(uname -m)"-linux.tar.gz --strip-components=1 -C /cuota

FROM ${BASE} AS node
USER 0
COPY --from=unpacked /cuota/bin /usr/local/bin
COPY --from=unpacked /cuota/lib /usr/local/lib

# If the image has a user of its own, name it again in a USER line at the end.
FROM node
RUN /usr/local/bin/cuota setup
