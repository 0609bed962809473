FROM docker.io/library/rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo rustc --locked --release --bin tillerguard -- -C target-feature=+crt-static

FROM scratch
COPY --from=build /src/target/release/tillerguard /usr/local/bin/tillerguard
ENV PATH=/usr/local/bin
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/tillerguard"]
