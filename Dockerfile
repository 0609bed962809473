# The compiler runs on the builder's own processor and cross-compiles, which is far quicker than emulation.
FROM --platform=$BUILDPLATFORM docker.io/library/rust:1.95-bookworm AS build
ARG TARGETARCH
RUN case $TARGETARCH in \
      amd64) echo x86_64 >/cpu ;; \
      arm64) echo aarch64 >/cpu ;; \
      *) echo "tillerguard builds for amd64 and arm64, not $TARGETARCH" >&2; exit 1 ;; \
    esac \
 && if [ "$(cat /cpu)" != "$(uname -m)" ]; then \
      apt-get update \
      && apt-get install --yes --no-install-recommends "crossbuild-essential-$TARGETARCH" \
      && rustup target add "$(cat /cpu)-unknown-linux-gnu"; \
    fi
WORKDIR /src
COPY . .
RUN target=$(cat /cpu)-unknown-linux-gnu \
 && cargo rustc --locked --release --bin tillerguard --target "$target" -- \
      -C target-feature=+crt-static -C strip=symbols -C "linker=$(cat /cpu)-linux-gnu-gcc" \
 && mv "target/$target/release/tillerguard" /tillerguard

FROM scratch
COPY --from=build /tillerguard /usr/local/bin/tillerguard
ENV PATH=/usr/local/bin
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/tillerguard"]
