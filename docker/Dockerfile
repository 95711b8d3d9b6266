# From the top of the clone: docker build -f docker/Dockerfile -t streamrare .
FROM python:3.15-slim AS build
# Extras to install, such as kafka,plot.
ARG EXTRAS=""
WORKDIR /src
COPY . .
RUN python -m venv --without-pip /opt/streamrare \
    && pip --python /opt/streamrare/bin/python install --no-cache-dir -c constraints.txt ".${EXTRAS:+[$EXTRAS]}" \
    && rm -rf /opt/streamrare/lib/python3.*/site-packages/numba/tests \
        /opt/streamrare/lib/python3.*/site-packages/pyarrow/include \
        /opt/streamrare/lib/python3.*/site-packages/pyarrow/tests \
        /opt/streamrare/lib/python3.*/site-packages/scipy/*/tests \
    && install -m 755 docker/entrypoint.sh /opt/streamrare/bin/entrypoint \
    && mkdir /opt/streamrare/kernels \
    && NUMBA_CACHE_DIR=/opt/streamrare/kernels /opt/streamrare/bin/entrypoint compile \
    && chmod -R a+rX /opt/streamrare

FROM python:3.15-slim
RUN useradd --uid 10001 --no-create-home streamrare && install -d -o 10001 -g 10001 /data
COPY --from=build /opt/streamrare /opt/streamrare
USER 10001:10001
WORKDIR /data
ENTRYPOINT ["/opt/streamrare/bin/entrypoint"]
CMD ["--help"]
