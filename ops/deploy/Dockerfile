# From the root of the checkout: docker build -f ops/deploy/Dockerfile -t gpuledger .
# hadolint global ignore=DL3008

FROM rust:1.100-bookworm AS build
RUN apt-get update \
 && apt-get install -y --no-install-recommends libclang-dev \
 && rm -rf /var/lib/apt/lists/*
WORKDIR /src
COPY . .
# The caches keep RocksDB, which takes half a CPU-hour to compile, from one build to the next.
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --release --locked --bin gpuledger \
 && install -s target/release/gpuledger /usr/local/bin/

FROM debian:bookworm-slim
RUN apt-get update \
 && apt-get install -y --no-install-recommends ca-certificates libstdc++6 \
 && rm -rf /var/lib/apt/lists/* \
 && install -d -o 10001 -g 10001 -m 0700 /var/lib/gpuledger
COPY --from=build /usr/local/bin/gpuledger /usr/local/bin/
USER 10001:10001
# On this address `serve` refuses to start without TLS, unless GPULEDGER_ALLOW_PLAIN_TEXT is set.
ENV GPULEDGER_LISTEN=0.0.0.0:8089 \
    GPULEDGER_DATA=/var/lib/gpuledger/data \
    GPULEDGER_LOG_FORMAT=json
VOLUME /var/lib/gpuledger
EXPOSE 8089
ENTRYPOINT ["gpuledger"]
CMD ["serve"]
