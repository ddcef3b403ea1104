FROM python:3.11-slim AS build
COPY . /source
# For workers that compute embeddings: --build-arg EXTRAS=server,embeddings
ARG EXTRAS=server
RUN python -m venv /opt/scenebox \
    && /opt/scenebox/bin/pip install --no-cache-dir --constraint /source/requirements-dev.txt "/source[${EXTRAS}]"

FROM python:3.11-slim
COPY --from=build /opt/scenebox /opt/scenebox
RUN useradd --uid 10001 --create-home scenebox && install --directory --owner scenebox --mode 0700 /data
ENV PATH=/opt/scenebox/bin:$PATH SCENEBOX_DATA_DIR=/data
USER 10001
WORKDIR /data
EXPOSE 8000
ENTRYPOINT ["scenebox"]
CMD ["serve", "--host", "0.0.0.0"]
