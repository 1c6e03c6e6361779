# From the repository's root: docker build -f deploy/Dockerfile -t docweir:0.1.0 .
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo install --locked --path crates/docweir-cli --root /out

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates tzdata \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 65532 docweir \
    && useradd --uid 65532 --gid 65532 --no-log-init --create-home --home-dir /var/lib/docweir docweir
COPY --from=build /out/bin/docweir /usr/local/bin/docweir
# By number, so that Kubernetes can tell that it is not root.
USER 65532:65532
WORKDIR /var/lib/docweir
# To publish this port, listen on 0.0.0.0:7700, which needs tokens in the configuration.
EXPOSE 7700
ENTRYPOINT ["docweir"]
CMD ["serve", "--config", "/etc/docweir/docweir.toml"]
