# Build it from the project's root: docker build -t ringmill -f packaging/container/Dockerfile .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --no-default-features --bin ringmill \
    && strip --strip-debug target/release/ringmill

FROM debian:bookworm-slim
# hadolint ignore=DL3008
RUN apt-get update -qq && apt-get install -qq -y --no-install-recommends libgssapi-krb5-2 && rm -rf /var/lib/apt/lists/*
# The paths and the user id are those of the apache/kafka image.
RUN useradd --uid 1000 --no-create-home ringmill \
    && install -d -o 1000 -g 0 -m 770 /var/lib/kafka /var/lib/kafka/data \
    && install -d /etc/kafka/secrets /mnt/shared/config
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
COPY --from=build /source/target/release/ringmill /usr/local/bin/ringmill
COPY packaging/container/entrypoint /usr/local/bin/ringmill-entrypoint
COPY packaging/container/defaults.properties /etc/ringmill/defaults.properties
USER 1000
VOLUME /var/lib/kafka/data
EXPOSE 9092
ENTRYPOINT ["/usr/local/bin/ringmill-entrypoint"]
