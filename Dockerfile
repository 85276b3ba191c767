FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY Cargo.toml Cargo.lock ./
COPY .cargo .cargo
COPY crates crates
COPY bench bench
COPY testing testing
RUN cargo build --release --locked -p fanwise

FROM debian:bookworm-slim AS runtime
# The certificates are for HTTPS subscribers and databases, and curl is for health checks.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates curl \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 fanwise \
    && install -d -o fanwise -m 0700 /var/lib/fanwise
COPY --from=build /source/target/release/fanwise /usr/local/bin/
USER 10001
WORKDIR /var/lib/fanwise
VOLUME /var/lib/fanwise
ENV FANWISE_LISTEN=0.0.0.0:4566
EXPOSE 4566
ENTRYPOINT ["fanwise"]
CMD ["serve"]

# For tests, in place of LocalStack: no keys, nothing stored, and the AWS CLI for init scripts.
FROM runtime AS aws-cli
USER root
# Debian's own AWS CLI is too old to read AWS_ENDPOINT_URL.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends python3-venv \
    && rm -rf /var/lib/apt/lists/* \
    && python3 -m venv /opt/aws \
    && /opt/aws/bin/pip install --no-cache-dir awscli==1.46.3 boto3==1.45.11 \
    && mkdir -p /etc/localstack/init/ready.d
COPY packaging/awslocal /usr/local/bin/
USER 10001
ENV FANWISE_INIT_DIR=/etc/localstack/init/ready.d HOME=/var/lib/fanwise PATH=/opt/aws/bin:$PATH
CMD ["serve", "--memory", "--no-auth", "--allow-repeated-purge"]

# The last stage is the default image.
FROM runtime
